"""Conversion of Zooniverse's export of classifications to a plain table of votes.

An export does not label the role of a task, and usually not its type. Both are inferred once per
workflow version, from all answers to the task.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from splusdist.tables import UserTable

_MARKDOWN = re.compile(r"!\[[^\]]*\]\([^)]*\)|[*_]")
_CLASS = re.compile(r"(?P<prefix>j\s*class\s*[:=]?\s*)?(?P<value>-?\d+(?:\.\d+)?)(?!\w)")
_CLASS_LABEL = re.compile(rf"{_CLASS.pattern}\s*($|[^\w\s])")  # "3" or "3 - clear", not "2 tails"
_MERGER_LABEL = re.compile(r"(an? )?(galaxy )?merg\w+( galax\w+| system)?\.?")
_CLASS_QUESTION = re.compile(r"\bj?class\b")
_COMMENT_QUESTION = re.compile(r"comment|remark")
_NEGATION = re.compile(r"\b(no|not|non|none|false)\b")
_UNCERTAINTY = re.compile(r"\b(maybe|unsure|sure|unclear|know|tell)\b")
_WORKFLOW_COLUMNS = ("workflow_id", "workflow_version")


class Answer(NamedTuple):
    question: str  # lower case, as is `text`
    text: str
    voter: str
    is_option: bool  # from a multiple-choice or drop-down list, so certainly not typed
    has_text_format: bool  # serialised as Zooniverse serialises a text task


class Workflow:
    """The roles of one workflow version's tasks, each identified by its question."""

    def __init__(self, answers: list[Answer]) -> None:
        tasks, self._voters = defaultdict(list), defaultdict(set)
        for answer in answers:
            tasks[answer.question].append(answer)
            self._voters[answer.question, answer.text].add(answer.voter)
        self._text_tasks = {question for question in tasks if _is_text_task(tasks[question])}
        ranks = {
            question: max(map(_rank_as_class, tasks[question]))
            for question in tasks.keys() - self._text_tasks
        }
        top_rank = max([1, *ranks.values()])
        self._class_tasks = {question for question, rank in ranks.items() if rank == top_rank}

    def parse_vote(self, answers: list[Answer]) -> tuple[str, bool]:
        """Return one classification's JClass ('' if none) and merger flag, or raise ValueError."""
        answers = [answer for answer in answers if answer.text]
        choices = [answer for answer in answers if answer.question not in self._text_tasks]
        classes = [
            match["value"]
            for answer in choices
            if answer.question in self._class_tasks and (match := _CLASS.match(answer.text))
        ]
        if len(classes) > 1:
            raise ValueError("more than one answer could be the JClass")
        mergers = [answer for answer in choices if _reports_merger(answer)]
        if mergers and not any(map(self._is_certain_choice, mergers)):
            raise ValueError(
                f"the answer {mergers[0].text!r} to {mergers[0].question!r} may be a merger vote "
                "or a comment: replace it with 'Merger', or delete it"
            )
        if not (classes or mergers):
            for answer in answers:
                if answer in choices and "merg" not in answer.question + answer.text:
                    raise ValueError(f"the answer {answer.text!r} does not begin with a JClass")
                if not self._class_tasks and _CLASS.match(answer.text):
                    raise ValueError(
                        f"{answer.text!r} answers the free-text task {answer.question!r}, and no "
                        "other task has a JClass"
                    )
        return classes[0] if classes else "", bool(mergers)

    def _is_certain_choice(self, answer: Answer) -> bool:
        return bool(
            answer.is_option
            or answer.question in self._class_tasks
            or "merg" in answer.question
            or _MERGER_LABEL.fullmatch(answer.text)
            or len(self._voters[answer.question, answer.text]) > 1
        )


def convert_to_votes(export: UserTable) -> UserTable:
    """Return `id, voter, jclass, merger`, row for row, so that errors name the export's lines.

    The id is that of the subjects' manifest. Free-text tasks are ignored.
    """
    voters, ids, answers, errors = export.get_text("user_name"), [], [], dict[int, str]()
    cells = zip(export.get_text("subject_data"), export.get_text("annotations"), strict=True)
    for row, (subject, annotations) in enumerate(cells):
        try:
            (metadata,) = json.loads(subject).values()
            id = {key.lstrip("#!").lower(): value for key, value in metadata.items()}.get("id")
            answers.append(list(_iterate_answers(json.loads(annotations), voters[row])))
        except (ValueError, AttributeError, TypeError, RecursionError):
            errors[row] = "this is not a classification of one subject"
            continue
        if id is None:
            errors[row] = "the subject has no id: its manifest requires that column"
        ids.append(str(id))
    export.reject_rows([*errors], errors.__getitem__)

    columns = [export.get_text(name) for name in _WORKFLOW_COLUMNS if export.find_column(name)]
    rows_by_workflow = defaultdict(list)
    for row in range(len(export)):
        rows_by_workflow[tuple(column[row] for column in columns)].append(row)
    classes, mergers = [""] * len(export), [False] * len(export)
    for rows in rows_by_workflow.values():
        workflow = Workflow([answer for row in rows for answer in answers[row]])
        for row in rows:
            try:
                classes[row], mergers[row] = workflow.parse_vote(answers[row])
            except ValueError as error:
                errors[row] = str(error)
    export.reject_rows(sorted(errors), errors.__getitem__)
    schema = pa.schema({"id": "string", "voter": "string", "jclass": "string", "merger": "bool"})
    return UserTable(
        export.url, pa.table([ids, voters, classes, mergers], schema), export.line_numbers
    )


def _iterate_answers(value: object, voter: str, question: str = "") -> Iterator[Answer]:
    """Flatten multiple-choice, drop-down and combined tasks."""
    if isinstance(value, list):
        for part in value:
            yield from _iterate_answers(part, voter, question)
    elif isinstance(value, dict):
        question = str(value.get("task_label") or value.get("select_label") or question).lower()
        content = value.get("label", value.get("value"))
        if isinstance(content, list | dict):
            yield from _iterate_answers(content, voter, question)
        elif content is not None:
            text = _clean_answer(content)
            yield Answer(question, text, voter, "label" in value, _has_text_format(value))
    elif value is not None:
        yield Answer(question, _clean_answer(value), voter, True, False)


def _clean_answer(value: object) -> str:
    return _MARKDOWN.sub("", str(value)).strip().lower()


def _has_text_format(task: dict) -> bool:
    """Detect a text task: only it has an empty string as its value, or that before its label."""
    if task_type := task.get("taskType") or task.get("task_type"):
        return task_type == "text"
    return task.get("value") == "" or list(task) == ["task", "value", "task_label"]


def _is_text_task(answers: list[Answer]) -> bool:
    question = answers[0].question
    if any(answer.is_option for answer in answers):
        return False
    if (_CLASS_QUESTION.search(question) or "merg" in question) and all(
        answer.text in ("", "yes", "no")
        or _CLASS_LABEL.match(answer.text)
        or _MERGER_LABEL.fullmatch(answer.text)
        for answer in answers
    ):
        return False  # typed or not, these are votes
    return bool(_COMMENT_QUESTION.search(question)) or any(
        answer.has_text_format for answer in answers
    )


def _rank_as_class(answer: Answer) -> int:
    """Return the strength of the evidence that `answer` is a JClass, from 0 (none) to 3."""
    if not (match := _CLASS.match(answer.text)):
        return 0
    if match["prefix"]:
        return 3
    is_label = "class" in answer.question and _CLASS_LABEL.match(answer.text)
    return 2 if is_label or _CLASS_QUESTION.search(answer.question) else 1


def _reports_merger(answer: Answer) -> bool:
    if _NEGATION.search(answer.text) or _UNCERTAINTY.search(answer.text):
        return False
    is_yes = answer.text.startswith(("yes", "true"))
    return "merg" in answer.text or ("merg" in answer.question and is_yes)
