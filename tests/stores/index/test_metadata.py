import pytest

from splusdist.core.errors import InputError, UnsupportedFormatError
from splusdist.storage.directory import Directory
from splusdist.stores.index.metadata import Extent, read_index_metadata


def test_record_accepts_field_names_and_stored_keys():
    extent = Extent(source="a", key="0", start=0, row_count=1)
    expected = {"source": "a", "key": "0", "start": 0, "rows": 2}
    for name in ("row_count", "rows"):
        assert extent.model_copy(update={name: 2}).model_dump() == expected
    assert Extent.model_validate(expected).row_count == 2
    with pytest.raises(KeyError, match="length"):
        extent.model_copy(update={"length": 2})


@pytest.mark.parametrize(
    ("content", "error_type", "message"),
    [
        ('{"format": 3}', UnsupportedFormatError, "newer splusdist"),
        ('{"format": 2}', InputError, "is corrupt"),
        ("[", InputError, "is corrupt"),
    ],
)
def test_newer_or_corrupt_metadata_is_rejected(tmp_path, content, error_type, message):
    (tmp_path / "index.json").write_text(content)
    with pytest.raises(error_type, match=message):
        read_index_metadata(Directory(str(tmp_path)))
