"""Normalising the ids and angles that users pass to `Run`."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import pyarrow as pa

from splusdist.core.errors import InputError

type Ids = Any  # an id, an iterable of ids, or a table with the column `id`


def normalise_ids(ids: Ids) -> list[str]:
    """Return `ids` as a list of strings. A float is rejected, since it may have lost digits."""
    if isinstance(ids, Mapping) or hasattr(ids, "columns"):
        try:
            ids = ids["id"]
        except KeyError:
            raise InputError("the table has no column 'id'") from None
    if isinstance(ids, pa.Array | pa.ChunkedArray):
        ids = ids.to_pylist()
    elif hasattr(ids, "tolist"):  # NumPy, pandas or astropy
        ids = ids.tolist()
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        ids = [ids]
    return [id if type(id) is str else _format_id(id) for id in ids]


def convert_angle(angle: Any, unit: str) -> float:
    """Return an astropy Quantity in `unit`. A plain number is assumed to be in that unit."""
    try:
        return float(angle.to_value(unit) if hasattr(angle, "to_value") else angle)
    except (TypeError, ValueError):
        raise InputError(f"{angle!s:.60} is not one angle: pass a number ({unit})") from None


def _format_id(id: object) -> str:
    id = id.as_py() if isinstance(id, pa.Scalar) else id
    if isinstance(id, bytes):
        return id.decode(errors="replace")
    if isinstance(id, str | Integral) and not isinstance(id, bool):
        return str(id)
    raise InputError(f"an id must be text or an integer, not {type(id).__name__} {id!s:.80}")
