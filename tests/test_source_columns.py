"""Label sources in a dataset: columns, lists of votes, the long format, and gold labels."""

import numpy as np
import pandas as pd
import pytest
import torch
from datasets import ClassLabel, Dataset

from hf_robusttrainer import add_annotations, apply_decisions
from hf_robusttrainer.annotations.preparation import prepare_labels
from hf_robusttrainer.annotations.sources import read_source_annotations
from hf_robusttrainer.detection import LabelSet

from .report_fixtures import CLASS_NAMES, create_dataset, create_report


def read_votes(dataset, columns=None, task="single_label", class_names=CLASS_NAMES, examples=None, **options):
    """Return the votes as a dictionary from each source to its labels by label position."""
    given = torch.tensor(dataset["label"][:]) if examples is None else torch.zeros(len(examples), dtype=torch.long)
    labels = LabelSet.unverified(given, len(class_names))
    if examples is not None:
        labels = LabelSet(**vars(labels) | {"examples": torch.tensor(examples)})
    sources = read_source_annotations(dataset, columns, class_names, task, labels, **options)
    votes = {name: {} for name in sources.names}
    for source_id, index, label in zip(sources.source_ids, sources.indices, sources.labels, strict=True):
        votes[sources.names[source_id]][index.item()] = label.item()
    return votes


@pytest.mark.parametrize(
    "values",
    [
        [2, None, 0, -100],
        [2, -1, 0, -1],
        [2.0, np.nan, 0.0, np.nan],
        ["question", "", "bug", None],
    ],
)
def test_a_column_holds_ids_or_names_and_abstentions(values):
    assert read_votes(create_dataset(4).add_column("llm", values), ["llm"]) == {"llm": {0: 2, 2: 0}}


def test_a_class_label_column_is_read_by_its_own_names_also_if_the_model_has_others():
    dataset = create_dataset(3).add_column("llm", ["question", "", "feature"]).class_encode_column("llm")
    for class_names in (CLASS_NAMES, ["x", "y", "z"]):
        assert read_votes(dataset, ["llm"], class_names=class_names) == {"llm": {0: 2, 2: 1}}


def test_each_position_in_a_list_of_votes_is_a_source():
    dataset = create_dataset(4).add_column("votes", [[0, 1], [], None, [2, -100, 2]]).select([3, 0, 1, 2])
    assert read_votes(dataset, ["votes"]) == {"votes[0]": {0: 2, 1: 0}, "votes[1]": {1: 1}, "votes[2]": {0: 2}}


@pytest.mark.parametrize(
    ("task", "class_names", "values", "expected"),
    [
        ("multi_label", ["a", "b"], [[1, 0], [0, 1]], {"s": {0: 1, 1: 0, 2: 0, 3: 1}}),
        ("multi_label", ["a", "b"], [["b"], []], {"s": {0: 0, 1: 1, 2: 0, 3: 0}}),
        ("multi_label", ["a", "b"], [None, [["a"], ["a", "b"]]], {"s[0]": {2: 1, 3: 0}, "s[1]": {2: 1, 3: 1}}),
        ("regression", ["a", "b"], [[-1.5, None], [-100.0, 2.0]], {"s": {0: -1.5, 3: 2.0}}),
        ("tokens", ["O", "X"], [[-100, 1, 0, -100], None], {"s": {0: 1, 1: 0}}),
        ("tokens", ["O", "X"], [None, ["X", "O", "X", "O"]], {"s": {2: 1, 3: 1}}),
    ],
)
def test_other_tasks_have_a_vote_for_each_label_position(task, class_names, values, expected):
    dataset = Dataset.from_dict({"s": values})
    # The second word of the second sentence has no tokens, and its last is truncated.
    assert read_votes(dataset, ["s"], task, class_names, [0, 0, 1, 1], word_indices=[0, 1, 0, 2]) == expected


@pytest.mark.parametrize(
    ("values", "column", "message"),
    [
        (["bug", "story"], "rule", "source 'rule' gives row 1 the class 'story', which is not among"),
        ([0, 3], "rule", "source 'rule' gives row 1 the class 3"),
        ([None, None], "rule", "'rule' is empty"),
        ([-100, -100], "rule", "'rule' is empty"),
        ([0, 1], "rules", "'rules' is not among"),
        ([0, 1], "label", "own label column"),
    ],
)
def test_a_bad_source_column_is_named(values, column, message):
    with pytest.raises(ValueError, match=message):
        read_votes(create_dataset(2).add_column("rule", values), [column])


def test_annotations_in_long_format_follow_their_rows(warnings):
    dataset = create_dataset(4).add_column("id", [10, 11, 12, 13]).with_format("numpy")
    frame = pd.DataFrame({"id": [13, 10, 10, 11, 99], "source": [7, 7, 8, 8, 8], "label": [1, 0, 2, None, 0]})
    dataset = add_annotations(dataset, frame)
    dataset = add_annotations(dataset, pd.DataFrame({"row": [0, 1], "source": "8", "label": ["feature", "bug"]}))
    assert dataset.format["type"] == "numpy"
    assert "1 of 5 annotations name an id" in warnings.text and "1 labels were replaced" in warnings.text
    dataset = dataset.with_format(None).select([3, 1, 0]).map(lambda row: {"length": len(row["text"])})
    assert read_votes(dataset) == {"7": {0: 1, 2: 0}, "8": {1: 0, 2: 1}}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"row": [0], "label": [0]}, r"lacks the columns \['source'\]"),
        ({"id": [0], "source": "a", "label": [0]}, "give the frame a `row` column"),
        ({"row": [0, 4], "source": "a", "label": [0, 0]}, "such as 4"),
        ({"row": [0], "source": None, "label": [0]}, "has no `source`"),
        ({"row": [0], "source": "a", "label": [None]}, "has no labels"),
    ],
)
def test_a_bad_frame_is_refused(columns, message):
    with pytest.raises(ValueError, match=message):
        add_annotations(create_dataset(4), pd.DataFrame(columns))


def test_reviewers_vote_only_where_they_disagree_and_a_discard_silences_all_sources():
    dataset = create_dataset(4).add_column("llm", [0, 0, 0, 0])
    report = create_report(dataset)
    files = report.decide({0: 1, 1: 2, 2: None}, source="ann"), report.decide({0: 2, 1: 2}, source="bob")
    expected = {"llm": {0: 0, 1: 0, 3: 0}, "ann": {0: 1}, "bob": {0: 2}}
    assert read_votes(apply_decisions(dataset, *files), ["llm"]) == expected


@pytest.mark.parametrize(("column", "verified_column"), [("verified_label", None), ("gold", "gold")])
@pytest.mark.parametrize("values", [[None, 2, 2, -100], ["", "question", "question", None]])
def test_gold_labels_count_like_decisions(column, verified_column, values):
    dataset = create_dataset(4)
    expected = apply_decisions(dataset, create_report(dataset).decide({1: 2, 2: 2}))
    prepared = prepare_labels(dataset.add_column(column, values), None, CLASS_NAMES, verified_column=verified_column)
    for name in ("label", "label_verified", "label_before_review"):
        assert prepared[name][:] == expected[name][:]
    assert prepare_labels(prepared, None, CLASS_NAMES, verified_column=verified_column).to_dict() == prepared.to_dict()


def test_a_review_overrules_a_gold_label():
    dataset = create_dataset(3).add_column("verified_label", [1, 1, 1])
    reviewed = apply_decisions(dataset, create_report(dataset).decide({0: 2, 1: None}))
    assert prepare_labels(reviewed, None, CLASS_NAMES)["label"][:] == [2, -100, 1]


def test_only_a_dataset_without_labels_or_with_gold_labels_is_changed():
    dataset = create_dataset(3).add_column("llm", [0, 1, 1]).add_column("checked", [1, 0, 0])
    assert prepare_labels(dataset, ["llm"], CLASS_NAMES, verified_column="checked") is dataset
    prepared = prepare_labels(dataset.remove_columns("label"), ["llm"], CLASS_NAMES)
    assert prepared["label"][:] == [-100] * 3 and prepared.features["label"] == ClassLabel(names=CLASS_NAMES)
