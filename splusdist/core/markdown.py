"""Markdown for generated pages."""

import re
from collections.abc import Iterable, Sequence


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table whose cells are Markdown."""
    lines = [header, ["---"] * len(header), *rows]
    escaped_lines = [[cell.replace("|", "\\|") for cell in line] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped_lines)


def escape_text(value: object) -> str:
    """Return `value` as one line that Markdown displays literally, also in a table's cell."""
    return re.sub(r"[\\`*\[\]<>|&~#]|\b_|_\b", r"\\\g<0>", " ".join(str(value).split()))
