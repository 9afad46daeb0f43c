"""The base class of the JSON records in manifests and index metadata."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class StoredRecord(BaseModel):
    """An immutable record. A field's alias, if it has one, is its key in the stored JSON.

    Checksums and file names are computed from that JSON, so neither the stored keys nor the order
    of the fields may change.
    """

    model_config = ConfigDict(
        frozen=True, use_attribute_docstrings=True, serialize_by_alias=True, validate_by_name=True
    )

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return a copy with the values in `update`, whose keys are field names or stored keys.

        Any other key raises KeyError. pydantic would accept it, and the value would not be stored.
        """
        fields = type(self).model_fields
        field_names = {field.alias: name for name, field in fields.items() if field.alias}
        field_names |= {name: name for name in fields}
        values = {field_names[key]: value for key, value in (update or {}).items()}
        return super().model_copy(update=values, deep=deep)
