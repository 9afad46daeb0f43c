"""The language of filters and sort keys, such as `mag_g - mag_r > 0.7 and not flags & EDGE`.

Text from the browser is parsed, never executed: only the forms matched here are valid, and each
maps to an Arrow kernel on a column in memory. No SQL is generated from it. Nulls behave as in SQL.
"""

import ast
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from splusdist.core.errors import InputError
from splusdist.core.flags import Flag

ColumnGetter = Callable[[str], pa.Array]

MAX_EXPRESSION_LENGTH = 300  # characters
EXAMPLES = "mag_g - mag_r > 0.7, 15 < mag_r < 17, morph_class = 'spiral', not flags & EDGE"
_TOKEN_PATTERN = re.compile(
    r"""\s*(?:(?P<string>'(?:[^']|'')*'|"[^"]*")"""
    r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
    r"|(?P<identifier>[A-Za-z_]\w*)"
    r"|(?P<operator>[<>!=]=|<>|[-+*/&<>=(),]))",
    re.ASCII,
)
_PYTHON_KEYWORDS = {keyword: keyword for keyword in ("and", "or", "not", "in", "is")}
_PYTHON_KEYWORDS |= {"null": "None", "true": "True", "false": "False"}
_PYTHON_OPERATORS = {"=": "==", "<>": "!="}
_NAME_PREFIX = "name_"  # prevents a column named `class` from being parsed as a Python keyword
_FUNCTIONS = {_NAME_PREFIX + name: name for name in ("abs", "sqrt", "log10")}
_KERNELS: dict[type, str] = {
    ast.Add: "add_checked",
    ast.Sub: "subtract_checked",
    ast.Mult: "multiply_checked",
    ast.Div: "divide",
    ast.BitAnd: "bit_wise_and",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}


def evaluate_expression(text: str, get_column: ColumnGetter) -> pa.Array:
    """Return the value of the expression for each row. Raise InputError if it is invalid."""
    with _wrap_expression_errors(text):
        return _require_array(_evaluate_node(_parse_expression(text), get_column))


def evaluate_condition(text: str, get_column: ColumnGetter) -> np.ndarray:
    """Return a Boolean mask of the rows that satisfy the condition. Null counts as false."""
    with _wrap_expression_errors(text):
        value = _evaluate_node(_parse_expression(text), get_column)
        mask = _require_array(_cast_to_boolean(value))
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


def list_identifiers(text: str) -> list[str]:
    """Return the identifiers in an expression: columns, flags, functions and keywords."""
    return [token["identifier"] for token in _TOKEN_PATTERN.finditer(text) if token["identifier"]]


@contextmanager
def _wrap_expression_errors(text: str) -> Iterator[None]:
    try:
        yield
    except SyntaxError:
        raise InputError(f"cannot parse “{text}”. Examples of conditions: {EXAMPLES}") from None
    except (pa.ArrowException, OverflowError):
        raise InputError(f"“{text}” has operands of incompatible types, or overflows") from None


def _parse_expression(text: str) -> ast.expr:
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise InputError(
            f"the expression has {len(text)} characters; the maximum is {MAX_EXPRESSION_LENGTH}"
        )
    if _TOKEN_PATTERN.sub("", text).strip():
        raise SyntaxError
    python_source = " ".join(map(_translate_token, _TOKEN_PATTERN.finditer(text)))
    return ast.parse(python_source, mode="eval").body


def _translate_token(token: re.Match) -> str:
    """Return the token in Python syntax."""
    if string := token["string"]:
        quote = string[0]
        return repr(string[1:-1].replace(2 * quote, quote))
    if identifier := token["identifier"]:
        return _PYTHON_KEYWORDS.get(identifier.lower(), _NAME_PREFIX + identifier)
    if number := token["number"]:
        return str(int(number)) if number.isdigit() else number  # Python rejects leading zeros
    return _PYTHON_OPERATORS.get(token["operator"], token["operator"])


def _evaluate_node(node: ast.expr, get_column: ColumnGetter) -> Any:
    """Return an Arrow array or scalar. Raise SyntaxError for an unsupported node."""
    match node:
        case ast.Constant(value) if value is not None:
            return _make_scalar(value)
        case ast.Name(name):
            name = name.removeprefix(_NAME_PREFIX)
            return _make_scalar(Flag[name].value) if name in Flag.__members__ else get_column(name)
        case ast.UnaryOp(ast.Not(), operand):
            return pc.invert(_cast_to_boolean(_evaluate_node(operand, get_column)))
        case ast.UnaryOp(ast.USub(), operand):
            return pc.negate(_evaluate_node(operand, get_column))
        case ast.UnaryOp(ast.UAdd(), operand):
            return _evaluate_node(operand, get_column)
        case ast.BoolOp(operator, operands):
            kernel = pc.and_kleene if isinstance(operator, ast.And) else pc.or_kleene
            values = (_evaluate_node(operand, get_column) for operand in operands)
            return reduce(kernel, map(_cast_to_boolean, values))
        case ast.BinOp(left, ast.Div() as operator, right):
            values = (_evaluate_node(operand, get_column) for operand in (left, right))
            return _replace_nan_with_null(_apply_operator(operator, *map(_cast_to_float, values)))
        case ast.BinOp(left, operator, right) if type(operator) in _KERNELS:
            values = (_evaluate_node(operand, get_column) for operand in (left, right))
            return _apply_operator(operator, *values)
        case ast.Compare(left, operators, comparators):
            comparisons = zip([left, *comparators], operators, comparators, strict=False)
            masks = (_evaluate_comparison(*comparison, get_column) for comparison in comparisons)
            return reduce(pc.and_kleene, masks)
        case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
            value = _cast_to_float(_evaluate_node(argument, get_column))
            return _replace_nan_with_null(pc.call_function(_FUNCTIONS[name], [value]))
    raise SyntaxError


def _evaluate_comparison(
    left: ast.expr, operator: ast.cmpop, right: ast.expr, get_column: ColumnGetter
) -> Any:
    value = _evaluate_node(left, get_column)
    match operator, right:
        case ast.Is() | ast.IsNot(), ast.Constant(None):
            return pc.is_null(value) if isinstance(operator, ast.Is) else pc.is_valid(value)
        case ast.In() | ast.NotIn(), _:
            members = right.elts if isinstance(right, ast.Tuple) and right.elts else [right]
            masks = (
                _apply_operator(ast.Eq(), value, _evaluate_node(member, get_column))
                for member in members
            )
            is_member = reduce(pc.or_kleene, masks)
            return is_member if isinstance(operator, ast.In) else pc.invert(is_member)
        case _ if type(operator) in _KERNELS:
            return _apply_operator(operator, value, _evaluate_node(right, get_column))
    raise SyntaxError


def _apply_operator(operator: ast.AST, *operands: Any) -> Any:
    """Apply a kernel. As in SQL, a literal beside float32 is cast, so `p = 0.1` can be true."""
    if any(operand.type == pa.float32() for operand in operands):
        operands = tuple(
            _cast_to_float(operand).cast(pa.float32()) if _is_numeric_scalar(operand) else operand
            for operand in operands
        )
    return pc.call_function(_KERNELS[type(operator)], operands)


def _make_scalar(value: Any) -> pa.Scalar:
    """Use int32 where possible: an int64 scalar would make Arrow cast a whole int32 column."""
    return pa.scalar(value, pa.int32() if type(value) is int and value < 2**31 else None)


def _is_numeric_scalar(value: Any) -> bool:
    return isinstance(value, pa.DoubleScalar | pa.Int32Scalar | pa.Int64Scalar)


def _cast_to_float(value: Any) -> Any:
    return value.cast(pa.float64(), safe=False) if pa.types.is_integer(value.type) else value


def _replace_nan_with_null(value: Any) -> Any:
    return pc.if_else(pc.is_nan(value), None, value)


def _cast_to_boolean(value: Any) -> Any:
    if pa.types.is_integer(value.type):  # as in `flags & EDGE`
        return pc.cast(value, pa.bool_())
    if not pa.types.is_boolean(value.type):
        raise SyntaxError
    return value


def _require_array(value: Any) -> pa.Array:
    """Reject the value of an expression that references no column."""
    if isinstance(value, pa.Scalar):
        raise SyntaxError
    return value
