"""Vote fractions and numeric labels, from their tables to a trained model's columns."""

import csv

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from splusdist.cli.main import main
from splusdist.core.columns import DEFAULT_OUTPUT_COLUMNS
from splusdist.core.errors import InputError
from splusdist.models import bundle
from splusdist.models.config import Limits, OutputLimits
from splusdist.models.outputs import decode_outputs, split_logits
from splusdist.models.results import Predictions, SourceProperties, build_result_columns
from splusdist.training import limits
from splusdist.training.degradation import MAGNITUDES, DegradedResults
from splusdist.training.labels import GalaxyIdentifiers, read_training_labels
from splusdist.training.losses import compute_numeric_loss

CONFIG = bundle.read_config(None)
IDS = ["a", "b", "c"]
VOTES = """id,vote_shape_round,vote_shape_disc,vote_bar_yes,vote_bar_no
a,0.9,0.1,0.1,0
b,0.2,0.8,0.6,0.2
c,0.4,0.6,0.1,0.5
"""


@pytest.fixture
def read_tables(tmp_path):
    def read_texts(*texts, **options):
        for index, text in enumerate(texts):
            (tmp_path / f"{index}.csv").write_text(text, encoding="utf-8")
        urls = [str(tmp_path / f"{index}.csv") for index in range(len(texts))]
        numeric = read_training_labels(urls, GalaxyIdentifiers(IDS), **options).numeric
        heads = numeric.build_heads(IDS)
        return heads, dict(zip(heads.columns, numeric.build_targets(heads, IDS).T, strict=True))

    return read_texts


def test_tree_and_consensus_are_inferred_from_votes(read_tables):
    heads, targets = read_tables(
        VOTES,
        "My types\nID;Age\nb;2,5\nc;-1\n",
        value_columns=["age"],
        consensus={"bar": "vote_bar_yes"},
    )
    assert [question.parent for question in heads.questions] == [None, "vote_shape_disc"]
    assert targets["p_bar"].tolist() == [0, 1, 0]
    np.testing.assert_equal(targets["age"], [np.nan, 2.5, -1])


def test_votes_are_read_in_any_column_order_and_spelling(read_tables):
    rows = VOTES.replace("_", " ").replace("vote", "Vote").splitlines()
    heads, targets = read_tables("\n".join(",".join(row.split(",")[::-1]) for row in rows))
    assert [question.parent for question in heads.questions] == [None, "vote_shape_disc"]
    np.testing.assert_equal(targets, read_tables(VOTES)[1])


def test_blank_answer_leaves_its_question_unlabelled(read_tables):
    _, targets = read_tables(VOTES.replace("0.6,0.2", "0.6,"))
    assert np.isnan(targets["vote_bar_yes"][1]) and targets["vote_shape_disc"][1] > 0


def test_lone_column_is_no_vote(read_tables):
    text = "id,Class1.1,Class1.2,vote_count_total\na,0.9,0.1,40\nb,0.3,0.7,35\n"
    heads, _ = read_tables(text, consensus={"disc": "Class1.2"})
    assert heads.columns == ("p_disc", "vote_1_1", "vote_1_2")


def test_kaggle_table_yields_galaxy_zoo_2_tree(real_data):
    path = real_data / "galaxy-zoo-2/vote_fractions.csv.gz"
    ids = [path.stem for path in sorted((real_data / "galaxy-zoo-2/images").iterdir())]
    heads = read_training_labels([str(path)], GalaxyIdentifiers(ids)).numeric.build_heads(ids)
    # Figure 1 of Willett et al. (2013); the challenge renormalised question 6.
    expected = [None, "1_2", "2_2", "2_2", "2_2", None, "1_1", "6_1", "2_1", "4_1", "4_1"]
    assert [question.parent for question in heads.questions] == [
        parent and f"vote_{parent}" for parent in expected
    ]
    assert (heads.questions, heads.consensus) == (CONFIG.heads.questions, CONFIG.heads.consensus)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ([VOTES.replace("0.9", "90")], {}, "line 2: vote_shape_round is 90, not a fraction"),
        ([VOTES.replace("0.6,0.2", "0.75,0.25")], {}, "question bar .* sum to 1, or to the"),
        ([VOTES, VOTES.replace("0.4", "0.3")], {}, "line 4: vote_shape_round of c is 0.3 here"),
        (["id,vote_bar_yes\na,1\n"], {}, "no column 'label'"),
        ([VOTES], {"consensus": {"bar": "vote_3_1"}}, "no column vote_3_1"),
        ([VOTES], {"consensus": {"a b": "vote_bar_no"}}, "'a b' is not letters"),
        (["id,P_CS\na,1\n"], {"value_columns": ["P_CS"]}, "p_cs is reserved"),
        ([VOTES], {"value_columns": ["age"]}, "has a column 'age'"),
        (["id,age\na,1\nb,1\n"], {"value_columns": ["age"]}, "too few distinct values"),
        (["id,age\na,1\nb,old\n"], {"value_columns": ["age"]}, "line 3"),
    ],
)
def test_invalid_numeric_labels_are_reported(read_tables, texts, options, message):
    with pytest.raises(InputError, match=message):
        read_tables(*texts, **options)


def test_default_model_has_the_documented_columns():
    assert list(CONFIG.heads.columns) == list(DEFAULT_OUTPUT_COLUMNS)


@given(seed=st.integers(0, 1000), scale=st.floats(0, 50))
def test_votes_of_each_question_sum_to_their_parent(seed, scale):
    generator = torch.Generator().manual_seed(seed)
    logits = scale * torch.randn(4, CONFIG.logit_count, generator=generator)
    outputs = decode_outputs(CONFIG.heads, split_logits(CONFIG, logits))
    columns = dict(zip(CONFIG.heads.columns, outputs.T, strict=True))
    for question in CONFIG.heads.questions:
        expected = columns[question.parent] if question.parent else torch.ones(4)
        assert torch.allclose(sum(columns[vote] for vote in question.votes), expected, atol=1e-4)


def test_loss_is_minimal_at_the_mean_votes_and_ignores_missing_labels(read_tables):
    """That holds only if each question is weighted by the volunteers who reached it."""
    heads, targets = read_tables(VOTES)
    config = CONFIG.model_copy(update={"heads": heads, "classes": ()})
    labels = torch.from_numpy(np.column_stack(list(targets.values())))
    padded_labels = torch.cat([labels, torch.full_like(labels, torch.nan)])
    logits = torch.zeros(1, config.logit_count, requires_grad=True)
    optimiser = torch.optim.Adam([logits], 0.05)
    for _ in range(300):
        optimiser.zero_grad()
        loss = compute_numeric_loss(
            heads, split_logits(config, logits.expand(6, -1)), padded_labels
        )
        loss.backward()
        optimiser.step()
    votes = decode_outputs(heads, split_logits(config, logits.detach()))[0]
    assert torch.allclose(votes, labels.mean(0), atol=1e-3)


def test_each_output_is_null_beyond_its_own_limit():
    outputs = {"p_bar": OutputLimits(faintest=18), "t_type": OutputLimits(smallest=3)}
    config = CONFIG.model_copy(update={"limits": Limits(faintest=19, outputs=outputs)})
    predictions = Predictions(np.ones((3, 1)), np.eye(3, 2), np.ones((3, 43)), np.zeros(3))
    sources = SourceProperties(np.array([17, 18.5, 19.5]), np.array([2, 4, 4]))
    columns = build_result_columns(config, predictions, sources)
    has_value = {name: column.is_valid().to_pylist() for name, column in columns.items()}
    assert has_value["p_bar"] == [True, False, False]
    assert has_value["t_type"] == has_value["t_type_err"] == [False, True, False]
    assert has_value["vote_3_1"] == has_value["morph_class"] == [True, True, False]
    assert columns["unclassified_reason"].to_pylist() == [
        *(None, None, "fainter than the model's limit of r = 19")
    ]


@pytest.mark.parametrize(
    ("galaxy_count", "noise", "expected"),
    [
        (4000, lambda r, size: 0.2 + (r > 18) + (size < 2), (18, 2)),
        (60, lambda r, size: 0.2 + 2 * (r > 16), (16, 1)),  # no single size bin can be scored
        (4000, lambda r, size: 3, (16, 6)),
        (20, lambda r, size: 0.2, None),
    ],
)
def test_limits_are_where_skill_is_lost(galaxy_count, noise, expected):
    generator, magnitudes = np.random.default_rng(0), np.repeat(MAGNITUDES, galaxy_count)
    sizes = generator.uniform(1, 14 if galaxy_count > 100 else 4, len(magnitudes))
    targets, errors = generator.standard_normal((2, len(magnitudes)))
    outputs = targets + errors * noise(magnitudes, sizes)
    results = DegradedResults(magnitudes, sizes, {"x": outputs[:, None]}, {"x": targets[:, None]})
    measured = limits._measure_limits(results, "x")
    assert (measured and (measured.faintest, measured.smallest)) == expected


@pytest.fixture(scope="module")
def label_tables(rgb_directory, tmp_path_factory):
    """Votes for all of the images, and a number for two thirds of them."""
    directory = tmp_path_factory.mktemp("labels")
    ids = [path.stem for path in sorted(rgb_directory.glob("*.png"))]
    header, round_votes, barred_votes, _ = VOTES.splitlines()
    rows = [id + (barred_votes if index % 2 else round_votes)[1:] for index, id in enumerate(ids)]
    (directory / "votes.csv").write_text("\n".join([header, *rows]))
    rows = [f"{id},{100 + 10 * (index % 2)}" for index, id in enumerate(ids) if index % 3]
    (directory / "stages.csv").write_text("\n".join(["id,Stage", *rows]))
    (directory / "clash.csv").write_text("\n".join(["id,radius", *rows]))
    return directory


def run_train(rgb_directory, output_directory, *options):
    argv = ["train", "classifier", "--images", rgb_directory, "-o", output_directory, *options]
    argv += ["--preset", "galaxy_zoo", "--set", "size=32", "--set", "folds=4", "--set", "batch=8"]
    return main([str(argument) for argument in [*argv, "--set", "learning_rate=1e-3"]])


def test_model_without_classes_learns_votes_and_a_number(rgb_directory, label_tables, tmp_path):
    options = ["--labels", label_tables / "votes.csv", "--labels", label_tables / "stages.csv"]
    options += ["--numeric", "stage", "--consensus", "bar=vote_bar_yes", "--epochs", 20]
    assert run_train(rgb_directory, tmp_path / "model", *options) == 0
    argv = ["classify", rgb_directory, "--model", tmp_path / "model", "-o", tmp_path / "out.csv"]
    assert main([str(argument) for argument in argv]) == 0
    with (tmp_path / "out.csv").open() as file:
        rows = list(csv.DictReader(file))
    for name, min_difference in (("p_bar", 0.3), ("vote_bar_yes", 0.25), ("stage", 5)):
        values = np.array([row[name] or "nan" for row in rows], float)
        assert np.nanmedian(values[1::2]) - np.nanmedian(values[::2]) > min_difference, name
    assert {row["morph_class"] for row in rows} == {""}
    assert "vote rmse" in (tmp_path / "model/README.md").read_text()


def test_label_named_like_a_catalogue_column_is_rejected(
    rgb_directory, label_tables, tmp_path, capsys
):
    options = "--labels", label_tables / "clash.csv", "--numeric", "radius"
    assert run_train(rgb_directory, tmp_path, *options) == 2
    assert "two columns named radius" in capsys.readouterr().err
