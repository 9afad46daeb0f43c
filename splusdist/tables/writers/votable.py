"""VOTables in the BINARY2 serialisation, which has a null flag for each cell.

astropy's writer needs all rows in memory, and converts them one cell at a time.
"""

import base64
import re
from typing import IO
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from splusdist.core.errors import UnsupportedFormatError
from splusdist.tables.writers.columns import (
    TableOrStream,
    get_column_metadata,
    get_software,
    reject_duplicate_columns,
)
from splusdist.tables.writers.records import ColumnSummary, SpooledTable, encode_text, pack_records

_NAMESPACE = "http://www.ivoa.net/xml/VOTable/v1.3"  # also that of version 1.4
_VO_UNITS = {
    "nanomaggy": "3.63078e-6Jy",
    "nanomaggy/arcsec2": "3.63078e-6Jy.arcsec**-2",
    "mag/arcsec2": "mag.arcsec**-2",
}
_DATATYPES = {pa.bool_(): "boolean", pa.float32(): "float", pa.float64(): "double"}
_DATATYPES |= {pa.int32(): "int", pa.int64(): "long"}
_FRAME_ID = "icrs-frame"
_BASE64_LINE_BYTES = 57


def write_votable(result: TableOrStream, file: IO[bytes]) -> int:
    """Write `result` as a VOTable 1.4, with units, descriptions and UCDs."""
    reject_duplicate_columns(result.schema.names)
    try:
        with SpooledTable(result) as table:
            prefix, suffix = _build_document(table)
            file.write(prefix)
            pending_bytes = b""  # base64 must not be padded between batches
            for batch in table.iterate_batches():
                is_null = np.column_stack([column.is_null() for column in batch.columns])
                columns = map(_encode_column, batch.columns, table.summaries)
                content = pending_bytes + pack_records([*np.packbits(is_null, 1).T, *columns])
                stop = len(content) - len(content) % _BASE64_LINE_BYTES
                file.write(base64.encodebytes(content[:stop]))
                pending_bytes = content[stop:]
            file.write(base64.encodebytes(pending_bytes) + suffix)
    except pa.ArrowInvalid as error:
        raise UnsupportedFormatError(f"a VOTable cannot store this result ({error})") from None
    return table.row_count


def _build_document(table: SpooledTable) -> tuple[bytes, bytes]:
    """Return the XML before and after the encoded rows."""
    add_element = ElementTree.SubElement
    root = ElementTree.Element("VOTABLE", version="1.4", xmlns=_NAMESPACE)
    resource = add_element(root, "RESOURCE")
    if software := get_software(table.schema):
        add_element(resource, "INFO", name="software", value=software)
    add_element(resource, "COOSYS", ID=_FRAME_ID, system="ICRS")
    element = add_element(resource, "TABLE", nrows=str(table.row_count))
    element.extend(map(_build_field, table.schema, table.summaries))
    data = add_element(add_element(element, "DATA"), "BINARY2")
    add_element(data, "STREAM", encoding="base64").text = "\n"
    ElementTree.indent(root)
    document = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    prefix, closing_tag, suffix = document.rpartition(b"</STREAM>")
    return prefix, closing_tag + suffix + b"\n"


def _build_field(field: pa.Field, summary: ColumnSummary) -> ElementTree.Element:
    if not field.name or re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", field.name):
        raise UnsupportedFormatError(f"XML cannot store the column name {field.name!r}: use AS")
    unit, description, ucd = get_column_metadata(field)
    attributes = {"name": field.name, "unit": _VO_UNITS.get(unit, unit), "ucd": ucd}
    if field.type == pa.string():
        attributes["datatype"] = "unicodeChar" if summary.non_ascii_text else "char"
        attributes["arraysize"] = str(_get_text_width(summary))
    else:
        attributes["datatype"] = _DATATYPES.get(field.type, "long")
    if ucd.startswith("pos.eq"):
        attributes["ref"] = _FRAME_ID
    element = ElementTree.Element("FIELD", {key: text for key, text in attributes.items() if text})
    if description:
        ElementTree.SubElement(element, "DESCRIPTION").text = description
    return element


def _get_text_width(summary: ColumnSummary) -> int:
    """Return the characters per cell. The standard deprecates an `arraysize` of 1."""
    return max(summary.max_text_bytes, 2)  # text has no more UTF-16 units than UTF-8 bytes


def _encode_column(column: pa.Array, summary: ColumnSummary) -> np.ndarray:
    if column.type == pa.string():
        width = _get_text_width(summary)
        if not summary.non_ascii_text:
            return encode_text(column, width)
        cells = [text.encode("utf-16-be") for text in column.fill_null("").to_pylist()]
        return np.array(cells, f"S{2 * width}")
    if column.type == pa.bool_():
        return np.where(np.asarray(column.fill_null(False)), b"T", b"F")
    if pa.types.is_floating(column.type):
        return np.asarray(column)
    return np.asarray(column.cast(column.type if column.type in _DATATYPES else "i8").fill_null(0))
