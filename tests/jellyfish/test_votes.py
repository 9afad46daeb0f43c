import csv
import json
import math
import statistics

import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given
from hypothesis import strategies as st

from splusdist import InputError, jellyfish


def aggregate_votes(*votes):
    rows = [
        {"id": "a", "voter": f"v{index}", "jclass": jclass, "merger": merger}
        for index, (jclass, merger) in enumerate(votes)
    ]
    (row,) = jellyfish.jclass(pa.Table.from_pylist(rows)).table.to_pylist()
    return row["jclass"], row["merger"], row["uncertain"]


def make_non_merger_votes(*jclasses):
    return [(jclass, False) for jclass in jclasses]


@pytest.mark.parametrize(
    ("votes", "expected"),
    [
        (make_non_merger_votes(3, 2, 2, 1, 0, None), (2, False, True)),  # the paper's Fig. 8
        (make_non_merger_votes(0, 0, 1, 1, 2, 2), (1, False, False)),
        (make_non_merger_votes(0, 1, 2, 2, 2), (2, False, False)),  # ⌈5/2⌉ = 3
        (make_non_merger_votes(1, 2), (1.5, False, True)),
        (
            make_non_merger_votes(0, 0, 1) + [(5, True)] * 3,
            (0, False, False),
        ),  # half is not more than half
        (make_non_merger_votes(1, 1) + [(5, True)] * 4, (1, True, False)),
        ([(None, True), (4, True)], (None, True, False)),
        ([(0, False), (1, True), (2, True), (3, True)], (0, True, True)),
    ],
)
def test_aggregation_rules(votes, expected):
    assert aggregate_votes(*votes) == expected


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1, max_size=9))
def test_aggregation_is_independent_of_vote_order(votes):
    non_merger_classes = [jclass for jclass, merger in votes if not merger]
    assert (
        aggregate_votes(*votes)
        == aggregate_votes(*votes[::-1])
        == (
            statistics.median(non_merger_classes) if non_merger_classes else None,
            2 * len(non_merger_classes) < len(votes),
            len({jclass for jclass, _ in votes}) > math.ceil(len(votes) / 2),
        )
    )


def test_command_writes_table_and_plot(command, tmp_path):
    (tmp_path / "votes.csv").write_text(
        "ID;Voter;JClass;Merger\n007;a;2;no\n007;b;3,0;\n$x^$;a;;TRUE\n"
    )
    assert (
        command("jellyfish", "jclass", tmp_path / "votes.csv", "-o", tmp_path / "c.csv").status == 0
    )
    assert list(csv.reader((tmp_path / "c.csv").open())) == [
        ["id", "jclass", "merger", "uncertain", "voters", "classes"],
        ["007", "2.5", "false", "true", "2", "2"],
        ["$x^$", "", "true", "false", "1", "0"],
    ]
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b,v,6,0", "jclass is 6"),
        ("b,v,-1,0", "jclass is -1"),
        ("b,v,2.5,0", "jclass is 2.5"),
        ("b,v,inf,0", "jclass is inf"),
        ("b,v,high,0", "not a number"),
        ("a,v,1,0", "'v' has already voted on 'a'"),
        ("b,,1,0", "voter is blank"),
        (",v,1,0", "id is blank"),
        ("b,v,1,perhaps", "neither true nor false"),
    ],
)
def test_invalid_vote_is_reported_with_line_number(command, tmp_path, row, message):
    (votes := tmp_path / "votes.csv").write_text(f"id,voter,jclass,merger\na,v,1,0\n{row}\n")
    result = command("jellyfish", "jclass", votes, "-o", tmp_path / "out.csv")
    assert result.status == 2 and "votes.csv, line 3" in result.err and message in result.err
    assert list(tmp_path.iterdir()) == [votes]


def test_input_file_is_never_overwritten(command, tmp_path):
    (votes := tmp_path / "votes.csv").write_text(text := "id,voter,jclass\na,v,1\n")
    assert command("jellyfish", "jclass", votes, "-o", f"{tmp_path}/./votes.csv").status == 2
    assert votes.read_text() == text


def test_empty_vote_table_yields_empty_result(command, tmp_path):
    (votes := tmp_path / "votes.csv").write_text("id,voter,jclass,merger\n")
    assert command("jellyfish", "jclass", votes, "-o", tmp_path / "out.csv").status == 0
    assert len(pyarrow.csv.read_csv(tmp_path / "out.csv")) == 0


def write_export(path, *classifications):
    """Write (id, voter, answers) tuples in the format of a Zooniverse export."""
    header = "classification_id,user_name,user_id,user_ip,workflow_id,workflow_name,"
    header += "workflow_version,created_at,gold_standard,expert,metadata,annotations,"
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow((header + "subject_data,subject_ids").split(","))
        for index, (id, user, answers) in enumerate(classifications):
            tasks = [
                {"task": "T0", "task_label": question, "value": answer}
                for question, answer in answers.items()
            ]
            subject = {"55": {"retired": None, "id": id, "image": "a.jpg", "#selection": "main"}}
            leading_cells = [
                index,
                user,
                "",
                "f00",
                9,
                "Tails",
                1.1,
                "2024-01-01 10:00:00 UTC",
                "",
                "",
            ]
            writer.writerow([*leading_cells, "{}", json.dumps(tasks), json.dumps(subject), 55])
    return path


def test_zooniverse_export_is_parsed(tmp_path):
    tail_question, merger_question = "How strong is the tail?", "Is it a merger?"
    combined_task = [
        {"task": "T1", "task_label": tail_question, "value": "![x](a1.png) **JClass 4**"}
    ]
    votes = write_export(
        tmp_path / "export.csv",
        ("a", "one", {tail_question: "3 - clear, one-sided", merger_question: "No"}),
        ("a", "two", {"": combined_task, "Anything else?": ["Not a merger"]}),
        ("a", "not-logged-in-f00", {tail_question: "0", merger_question: "Yes"}),
        ("b", "one", {tail_question: "Merger"}),
        ("b", "two", {tail_question: "1", "Anything else?": ["Ring", "Merging"]}),
        ("b", "three", {tail_question: None, merger_question: "No"}),
    )
    assert jellyfish.jclass(votes).table.select(["jclass", "merger", "voters"]).to_pydict() == {
        "jclass": [3.5, None],
        "merger": [False, True],
        "voters": [3, 3],
    }


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ({"Tail?": "7"}, "jclass is 7"),
        ({"Tail?": "Strong"}, "does not begin with a JClass"),
        ({"Tail?": "1", "Knots?": "2"}, "more than one answer"),
        ({"Tail?": "2"}, "already voted"),
    ],
)
def test_invalid_classification_is_reported_with_line_number(tmp_path, answers, message):
    votes = write_export(
        tmp_path / "export.csv", ("a", "one", {"Tail?": "1"}), ("a", "one", answers)
    )
    with pytest.raises(InputError, match=f"line 3: .*{message}"):
        jellyfish.jclass(votes)


def test_keep_last_replaces_earlier_vote(tmp_path):
    votes = write_export(
        tmp_path / "export.csv", ("a", "one", {"?": "1"}), ("a", "one", {"?": "4"})
    )
    assert jellyfish.jclass(votes, keep_last=True).table["jclass"].to_pylist() == [4]


def classify_text(tmp_path, text):
    (path := tmp_path / "votes.csv").write_text(text, encoding="utf-8")
    return jellyfish.jclass(path).table.select(["id", "jclass", "voters"]).to_pylist()


def test_quoted_voter_that_starts_with_a_hash_is_counted(tmp_path):
    text = '"voter","id","jclass"\n"#1","g1",4\n"#2","g1",4\n"v3","g1",0\n'
    assert classify_text(tmp_path, text) == [{"id": "g1", "jclass": 4, "voters": 3}]
    with pytest.raises(InputError, match="line 2: #1 may be a value of voter"):
        classify_text(tmp_path, text.replace('"', ""))


def test_no_break_space_does_not_split_a_galaxy(tmp_path):
    text = "id,voter,jclass\nNGC 1316,v1,4\nNGC\xa01316,v2,4\nNGC 1316,v3,0\n"
    assert classify_text(tmp_path, text) == [{"id": "NGC 1316", "jclass": 4, "voters": 3}]


@pytest.mark.parametrize("variant", ["eso 418-8", "ESO418-8", "ESO  418-8", "ESO 418–8"])
def test_spelling_variants_of_an_id_are_rejected(tmp_path, variant):
    with pytest.raises(InputError, match=f"line 3: the ids '{variant}' and 'ESO 418-8' differ"):
        classify_text(tmp_path, f"id,voter,jclass\nESO 418-8,v1,4\n{variant},v2,4\n")
    (tmp_path / "sfr.csv").write_text(f"id,sfr\n{variant},1\nb,2\n", encoding="utf-8")
    classes = pa.table({"id": ["ESO 418-8", "b"], "jclass": [1, 0]})
    with pytest.raises(InputError, match=r"sfr\.csv, line 2: the ids"):
        jellyfish.statistics([classes, tmp_path / "sfr.csv"])


def test_voter_names_ignore_case_and_spacing(tmp_path):
    with pytest.raises(InputError, match="line 3: 'v1' has already voted on 'a' as 'V1'"):
        classify_text(tmp_path, "id,voter,jclass\na,V1,4\na,v1 ,0\n")
    (row,) = jellyfish.jclass(tmp_path / "votes.csv", keep_last=True).table.to_pylist()
    assert (row["jclass"], row["voters"]) == (0, 1)


def classify_tasks(*classifications):
    """Return the JClass and merger flag of one galaxy, from each voter's list of tasks."""
    rows = [
        {"user_name": f"v{index}", "annotations": json.dumps(tasks)}
        | {"subject_data": '{"1": {"id": "a"}}'}
        for index, tasks in enumerate(classifications)
    ]
    (row,) = jellyfish.jclass(pa.Table.from_pylist(rows)).table.to_pylist()
    return row["jclass"], row["merger"]


def make_task(question, value, **keys):
    return {"task": "T0", "task_label": question, "value": value, **keys}


TEXT_TASKS = [
    lambda text: make_task("Any comments on your classification?", text),
    lambda text: make_task("Anything else?", text, taskType="text"),
    lambda text: {"task": "T1", "value": text, "task_label": "Why this class?"},
]
COMMENTS = st.sampled_from(["2 tails", "a merger lies to the north", "merger", "JClass 1?", ""])


@given(st.lists(COMMENTS, min_size=1, max_size=4), st.sampled_from(TEXT_TASKS))
def test_free_text_does_not_change_the_votes(comments, make_text_task):
    tasks = [[make_task("Tail?", "3"), make_text_task(text)] for text in [*comments, "faint"]]
    assert classify_tasks(*tasks) == (3, False)


def test_empty_answer_identifies_a_text_task():
    comments = ["a merger lies to the north", "unrelated merger nearby", ""]
    tasks = [[make_task("JClass?", "JClass 3"), make_task("Other?", text)] for text in comments]
    assert classify_tasks(*tasks) == (3, False)


def test_number_in_another_task_does_not_replace_a_skipped_class():
    knots = make_task("How many knots?", "1")
    tasks = [[make_task("JClass?", "4"), knots], [make_task("Merger?", "No"), knots]]
    with pytest.raises(InputError, match="row 2: the answer '1' does not begin with a JClass"):
        classify_tasks(*tasks)


def test_merger_in_a_task_of_unknown_type_needs_evidence_of_a_choice():
    def make_tasks(text):
        return [make_task("JClass?", "3"), make_task("What else is there?", text)]

    assert classify_tasks(make_tasks("Merger")) == (None, True)
    assert classify_tasks(*[make_tasks("Two merging discs")] * 2) == (None, True)
    with pytest.raises(InputError, match=r"row 1: .* may be a merger vote or a comment"):
        classify_tasks(make_tasks("a merger lies to the north"))


def test_class_typed_in_a_text_task_is_read_or_rejected():
    assert classify_tasks([make_task("Enter the JClass", "3", taskType="text")]) == (3, False)
    with pytest.raises(InputError, match="free-text task 'tail\\?', and no other task"):
        classify_tasks([make_task("Tail?", "3", taskType="text")])
