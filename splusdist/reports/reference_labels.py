"""Morphology columns of a reference catalogue: class labels, and numbers such as T-types."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splusdist.core.errors import InputError
from splusdist.tables import BLANK_VALUES, UserTable, normalize_column_name, parse_numbers
from splusdist.training.labels import LABEL_COLUMNS

UNCERTAIN_LABEL = "uncertain"
_T_TYPE_COLUMNS = ("ttype", "t_type", "t_type_mean", "tt")
_MIN_T_TYPE, _MAX_T_TYPE = -7, 11  # other values are codes for "unknown"
_MISSING_VALUE_CODES = (99, 999, 9999)  # of either sign
_CLASS_COLUMNS = (*LABEL_COLUMNS, "true_class", "gz1_class", "morphology")
# The 0/1 columns for spiral and early type of Galaxy Zoo 1, and of Bom et al. (2021).
_INDICATOR_COLUMN_PAIRS = (("spiral", "elliptical"), ("predbin_spiral", "predbin_elliptical"))
# Numeric columns that are higher for spirals (+1) or for early types (-1).
_COLUMN_DIRECTIONS = {
    **dict.fromkeys((*_T_TYPE_COLUMNS, "tb", "t_b", "spectral_type"), 1),
    **dict.fromkeys(("prediction_spiral", "p_spiral", "p_cs", "p_cs_debiased"), 1),
    **dict.fromkeys(("prediction_elliptical", "p_el", "p_el_debiased"), -1),
}
_LABEL_SYNONYMS = {
    **dict.fromkeys(("s", "sp", "late", "ltg", "clockwise", "anticlockwise"), "spiral"),
    **dict.fromkeys(("e", "ell", "elliptical", "etg", "s0", "lenticular"), "early"),
    **dict.fromkeys(BLANK_VALUES, UNCERTAIN_LABEL),
}


class NumericReference(NamedTuple):
    name: str
    values: np.ndarray  # NaN where blank
    direction: int  # as in _COLUMN_DIRECTIONS; 0 if no order is expected


class ClassReference(NamedTuple):
    name: str
    labels: np.ndarray
    rule: str = ""  # how the labels were derived, for the caption


def read_references(
    table: UserTable, columns: Sequence[str] | None, model_classes: Sequence[str] = ()
) -> list[NumericReference | ClassReference]:
    """Read `columns` of `table` or, if that is None, every column with a recognised name.

    Labels are mapped to "spiral" or "early" through synonyms, unless they are in `model_classes`.
    """
    references: list[NumericReference | ClassReference] = []
    if not columns:
        references += _read_indicator_pairs(table)
    for name in columns or filter(table.find_column, (*_CLASS_COLUMNS, *_COLUMN_DIRECTIONS)):
        references += _read_column(table, name, model_classes)
    if not references:
        raise InputError(
            f"{table.url} has no recognised morphology column, such as TType or label: "
            f"name one with --column, among {', '.join(table.columns.column_names[:20])}"
        )
    return references


def _read_indicator_pairs(table: UserTable) -> list[ClassReference]:
    references = []
    for spiral_column, early_column in _INDICATOR_COLUMN_PAIRS:
        if table.find_column(spiral_column) and table.find_column(early_column):
            is_spiral = table.get_numbers(spiral_column) == 1
            is_early = table.get_numbers(early_column) == 1
            labels = np.select(
                [is_spiral == is_early, is_spiral], [UNCERTAIN_LABEL, "spiral"], "early"
            )
            name = f"{table.find_column(spiral_column)} and {table.find_column(early_column)}"
            rule = f"Neither, or both, is {UNCERTAIN_LABEL}."
            references.append(ClassReference(name, labels, rule))
    return references


def _read_column(
    table: UserTable, requested_name: str, model_classes: Sequence[str]
) -> list[NumericReference | ClassReference]:
    """Read one column as labels or as numbers; a T-type is read as both."""
    cells = table.get_text(requested_name)
    name, key = str(table.find_column(requested_name)), normalize_column_name(requested_name)
    _, is_text = parse_numbers(table.columns[name])
    if key in _CLASS_COLUMNS or (is_text.any() and key not in _COLUMN_DIRECTIONS):
        label_by_cell = {cell: _normalise_label(cell.lower(), model_classes) for cell in set(cells)}
        return [ClassReference(name, np.array([label_by_cell[cell] for cell in cells], str))]
    values = table.get_numbers(requested_name)
    values[~np.isfinite(values) | np.isin(abs(values), _MISSING_VALUE_CODES)] = np.nan
    direction = _COLUMN_DIRECTIONS.get(key, 0)
    if key not in _T_TYPE_COLUMNS:
        return [NumericReference(name, values, direction)]
    values[(values < _MIN_T_TYPE) | (values > _MAX_T_TYPE)] = np.nan
    labels = np.select([values > 0, values <= 0], ["spiral", "early"], UNCERTAIN_LABEL)
    return [
        NumericReference(name, values, direction),
        ClassReference(name, labels, "T ≤ 0 counts as early, and the rest as spiral."),
    ]


def _normalise_label(text: str, model_classes: Sequence[str]) -> str:
    """Return the model's class if `text` normalises to one as in training, else its synonym."""
    class_name = re.sub("[^a-z0-9]", "_", text)
    return class_name if class_name in model_classes else _LABEL_SYNONYMS.get(text, text)
