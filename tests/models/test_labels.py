import numpy as np
import pytest

from splusdist.core.errors import InputError
from splusdist.training.labels import (
    GalaxyIdentifiers,
    Label,
    TrainingLabels,
    assign_samples,
    read_labels,
)

IDS = ["587722953303916935", "587722953303916936", "c"]
GALAXIES = GalaxyIdentifiers(IDS, (np.array([359.99995, 10.0, 20.0]), np.array([-1.0, 0.5, 0.0])))


@pytest.fixture
def read_label_text(tmp_path):
    def read_label_text(text, galaxies=GALAXIES, **options):
        (tmp_path / "labels.csv").write_text(text, encoding="utf-8")
        return read_labels([str(tmp_path / "labels.csv")], galaxies, **options)

    return read_label_text


@pytest.mark.parametrize(
    "text",
    [
        "id,label\n{0},spiral\n{1},early\n",
        "\ufeffMy labels\n\nID;Label\n{0}; Spiral \n;\n{1};EARLY\n{0};spiral\nother;early\n",
        "id\tclass\n{0}\t\n{0}\tspiral\n{1}\tearly\n{1}\tNaN\n",
        "ra,dec,label\n0.0002,-1.0,spiral\n10.0,0.5001,early\n10.0,0.5004,spiral\n20.001,0,early\n",
        "id,RA,DEC,label\nx,00:00:00.0,-01:00:00,spiral\ny,00:40:00.0,+00:30:00,early\n",
    ],
)
def test_label_table_variants_join_by_id_or_position(read_label_text, text):
    assert read_label_text(text.format(*IDS)) == {IDS[0]: Label("spiral"), IDS[1]: Label("early")}


def test_galaxy_zoo_1_table_defines_three_samples(read_label_text):
    labels = read_label_text(
        "OBJID,RA,DEC,NVOTE,P_EL,SPIRAL,ELLIPTICAL,UNCERTAIN\n"
        "1,00:00:00.01,-01:00:00.2,59,0.9,0,1,0\n2,00:40:00.00,+00:30:00.0,30,0.5,0,0,1\n"
    )
    assert labels[IDS[0]].name == "early"
    assert assign_samples(GALAXIES, TrainingLabels(labels)) == ["labelled", "ambiguous", "blind"]


def test_subclass_is_merged_from_any_row(read_label_text):
    """Otherwise a galaxy of the held-out cluster would enter the training set."""
    for rows in ("c,early,\nc,early,Fornax", "c,,Fornax\nc,early,"):
        labels = read_label_text(f"id,label,cluster\n{rows}", subclass_column="cluster")
        assert labels == {"c": Label("early", "fornax")}
    with pytest.raises(InputError, match="c is hydra in this row, but fornax in an earlier"):
        read_label_text(
            "id,label,cluster\nc,early,Fornax\nc,early,Hydra", subclass_column="cluster"
        )


def test_superseded_id_is_resolved(read_label_text):
    galaxies = GALAXIES._replace(resolve_ids=lambda ids: [{"old": "c"}.get(id, id) for id in ids])
    assert read_label_text("id,label\nold,1.0", galaxies) == {"c": Label("1")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\nc,early\nc,spiral", "line 3: c is spiral in this row, but early in an earlier"),
        ("id,label\n5.87723E+17,early", "line 2.*has lost digits"),
        ("id,label\nz,early", "No row.*ids like '587722953303916935'"),
        ("id,label\nc,Sb+\nd,Sb-", "line 3.*share the column p_sb_"),
        ("id,type\nc,early", "no column 'label'"),
        ("id,label\nc,", "assigns a class to none of the galaxies"),
    ],
)
def test_invalid_labels_are_reported(read_label_text, text, message):
    with pytest.raises(InputError, match=message):
        read_label_text(text)
