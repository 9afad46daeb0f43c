"""Filter expressions have SQL's semantics, and all other syntax is rejected."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splusdist.core.errors import InputError
from splusdist.explore import expressions

rng = np.random.default_rng(0)
NULL_MASKS = rng.random((3, 200)) < 0.2
TABLE = pa.table(
    {
        "row": np.arange(200),
        "a": pa.array(np.float32(rng.integers(-20, 20, 200) / 10), mask=NULL_MASKS[0]),
        "b": pa.array(rng.integers(-8, 8, 200) / 4, mask=NULL_MASKS[1]),
        "flags": rng.integers(0, 128, 200, np.int32),
        "class": pa.array(rng.choice(["spiral", "it's", "a and b"], 200), mask=NULL_MASKS[2]),
    }
)
DATABASE = duckdb.connect()
DATABASE.register("galaxies", TABLE)


def get_column(name):
    if name not in TABLE.column_names:
        raise InputError(name)
    return TABLE[name].combine_chunks()


def filter_with_duckdb(condition):
    rows = DATABASE.sql(f"SELECT row FROM galaxies WHERE {condition} ORDER BY row").fetchall()
    return [row for (row,) in rows]


def filter_with_explorer(condition):
    return np.flatnonzero(expressions.evaluate_condition(condition, get_column)).tolist()


NUMERIC_EXPRESSIONS = st.sampled_from(
    ["a", "b", "-b", "abs(a)", "2 * b + 1", "b - flags / 4", "(b + 1) * b"]
)
SIMPLE_CONDITIONS = st.builds(
    "{} {} {}".format,
    NUMERIC_EXPRESSIONS,
    st.sampled_from(["<", "<=", "=", "==", "<>", "!=", ">=", ">"]),
    st.sampled_from(["0", "0.3", "-1.5", ".5", "01"]),
) | st.sampled_from(
    [
        *("a is null", "b IS NOT NULL", "class = 'it''s'", "class <> 'a and b'", "flags & 32 = 0"),
        *("class in ('spiral', 'x')", "class NOT IN ('spiral')", "flags in (1, 2, 3)"),
    ]
)
CONDITIONS = st.recursive(
    SIMPLE_CONDITIONS,
    lambda operand: (
        st.builds("not ({})".format, operand)
        | st.builds("{} {} {}".format, operand, st.sampled_from(["and", "OR", "and not"]), operand)
    ),
    max_leaves=5,
)


@settings(max_examples=150)
@given(CONDITIONS)
def test_conditions_agree_with_duckdb(condition):
    assert filter_with_explorer(condition) == filter_with_duckdb(condition)


@pytest.mark.parametrize(
    ("shorthand", "sql"),
    [
        ("-1 < a <= 0.7", "a > -1 AND a <= 0.7"),
        ("flags & EDGE", "flags & 32 > 0"),
        ("not flags & (EDGE + BLENDED)", "flags & 96 = 0"),
        ("not log10(b) > 0", "b >= 0 AND b <= 1"),
    ],
)
def test_shorthand_matches_sql(shorthand, sql):
    assert filter_with_explorer(shorthand) == filter_with_duckdb(sql) != []


@pytest.mark.parametrize(
    "text",
    [
        *("a > 0; DROP TABLE galaxies", "class = read_text('pyproject.toml')", "a > 0 -- x"),
        *("a in (select b from 'x.csv')", "__import__('os')", "open('x')", "a.real > 0", "a[0]"),
        *("lambda: 1", "9 ** 9 ** 9", "", "1 = 1", "a", "class > 3", "a & 1", "a = null", "a\0"),
        *("(" * 140 + "a", "-" * 290 + "a", "a > " + "9" * 99, "a > 0 and " * 99, "a in ()"),
    ],
)
def test_unsupported_syntax_is_rejected(text):
    with pytest.raises(InputError):
        filter_with_explorer(text)


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from(
            [*"ab()<=-*/&,1", "class", "flags", "'x'", "in", "is", "not", "or", "null", "true"]
        )
        | st.sampled_from(["abs", "sqrt", "EDGE", "1e999", "0"]),
        max_size=6,
    )
)
def test_random_tokens_evaluate_or_raise_input_error(tokens):
    for evaluate in (expressions.evaluate_condition, expressions.evaluate_expression):
        try:
            assert len(evaluate(" ".join(tokens), get_column)) == len(TABLE)
        except InputError as error:
            assert str(error)
