"""`apply_decisions` on data that has changed since the review."""

import json
from pathlib import Path

import pytest
from datasets import ClassLabel, Dataset, Value

from hf_robusttrainer import Decisions, LabelReport, apply_decisions

from .support import build_trainer, create_model, create_table_dataset, create_text_dataset, run_training

NAMES = ["bug", "feature", "question"]


def create_issues(names=NAMES):
    """Return a dataset with a unique id and text for each row."""
    data = create_text_dataset().map(lambda row, n: {"id": f"T-{n}", "text": f"{row['text']} {n}"}, with_indices=True)
    return data.cast_column("label", ClassLabel(names=names))


def renumber_labels(data, order, names=None):
    data = data.cast_column("label", Value("int64")).map(lambda row: {"label": order[row["label"]]})
    return data.cast_column("label", ClassLabel(names=names)) if names else data


def get_verified_labels(data):
    return {row["id"]: row["label"] for row in data if row["label_verified"]}


def get_first_id(label):
    return f"T-{create_issues()['label'][:].index(label)}"


@pytest.fixture
def report():
    return build_trainer("bert", data=create_issues()).audit()


def test_classes_are_matched_by_name_or_refused_by_name(report):
    renamed = renumber_labels(create_issues(), [0, 2, 1], ["Bug ", "question", "story"])
    decisions = report.decide({get_first_id(0): "question", get_first_id(1): "bug"})
    reviewed = apply_decisions(renamed, decisions)
    assert get_verified_labels(reviewed) == {get_first_id(0): 1, get_first_id(1): 0}
    assert {*reviewed["label_before_review"]} == {-100, 0, 2}
    with pytest.raises(ValueError, match=r"\['feature'\], and the dataset's are .*story"):
        apply_decisions(renamed, report.decide({get_first_id(0): "feature"}))


@pytest.mark.parametrize("order", [[1, 0, 2], [2, 1, 0], [0, 2, 1]])
def test_reordered_integer_labels_are_refused(report, order):
    decisions = report.decide({get_first_id(0): "feature"})
    assert get_verified_labels(apply_decisions(renumber_labels(create_issues(), [0, 1, 2]), decisions)) == {
        get_first_id(0): 1
    }
    with pytest.raises(ValueError, match=r"the class '(bug|feature)' was number"):
        apply_decisions(renumber_labels(create_issues(), order), decisions)


def test_classes_that_are_named_by_numbers_keep_those_numbers():
    decisions = build_trainer("bert", data=create_issues(["1", "2", "3"])).audit().decide({get_first_id(0): "2"})
    assert get_verified_labels(apply_decisions(renumber_labels(create_issues(), [1, 2, 3]), decisions)) == {
        get_first_id(0): 2
    }


def test_a_model_may_have_its_own_names_for_the_classes():
    parts = {"model": create_model("bert", id2label=dict(enumerate("xyz")))}
    decisions = build_trainer("bert", data=create_issues(), parts=parts).audit().decide({get_first_id(0): "y"})
    assert get_verified_labels(apply_decisions(create_issues(), decisions)) == {get_first_id(0): 1}
    with pytest.raises(ValueError, match=r"the class '[xy]' was number"):
        apply_decisions(renumber_labels(create_issues(), [1, 0, 2], NAMES), decisions)


def test_rows_that_have_changed_are_skipped_and_logged_by_id(report, warnings):
    decisions = report.decide({row: create_issues()[row]["label"] for row in range(10)})
    rows = create_issues().to_list()
    rows[1]["text"], rows[2]["label"] = "edited", (rows[2]["label"] + 1) % 3
    reviewed = apply_decisions(Dataset.from_list(rows[1:], features=create_issues().features), decisions)
    assert [*get_verified_labels(reviewed)] == [f"T-{row}" for row in range(3, 10)]
    assert "deleted since the review: T-0, T-1" in warnings.text and "relabelled since the review: T-2" in warnings.text
    with pytest.raises(ValueError, match="1 of 10 checked rows"):
        apply_decisions(create_issues().skip(9), decisions)


def test_the_file_can_be_read_and_rows_can_be_named_by_id(report):
    report.decide({get_first_id(1): "question"}).save("mine.json")
    content = json.loads(Path("mine.json").read_text())
    (entry,) = content["entries"]
    assert (content["format_version"], entry["id"], entry["was"], entry["label"]) == (3, get_first_id(1), *NAMES[1:])
    assert Decisions.load("mine.json").to_dict() == report.decide({entry["row"]: 2}).to_dict()
    with pytest.raises(ValueError, match="no id 'T-96'"):
        report.decide({"T-96": "bug"})
    report.rows["id"] = range(1000, 1096)
    with pytest.raises(ValueError, match="as a string: '1005'"):
        report.decide({1005: "bug"})
    assert report.decide({"1005": "bug"}).entries[0]["row"] == 5

    entry["label"] = "story"
    Path("mine.json").write_text(json.dumps(content))
    with pytest.raises(ValueError, match=f"mine.json is damaged.*{get_first_id(1)}"):
        Decisions.load("mine.json")


def test_a_row_stays_unchecked_when_reviewers_disagree(report, warnings):
    disputed, agreed = get_first_id(0), get_first_id(1)
    report.decide({disputed: "feature", agreed: "bug"}).save("ann.json")
    report.decide({disputed: "question", agreed: "bug"}).save("bob.json")
    together = apply_decisions(create_issues(), "ann.json", "bob.json")
    assert get_verified_labels(together) == {agreed: 0} and together[int(disputed[2:])]["label"] == 0
    assert f"{disputed} ('feature' in ann.json against 'question' in bob.json)" in warnings.text
    assert apply_decisions(apply_decisions(create_issues(), "ann.json"), "bob.json").to_dict() == together.to_dict()


def test_a_later_round_may_change_an_earlier_check(report):
    first = report.decide({get_first_id(0): "feature"})
    reviewed = apply_decisions(create_issues(), first)
    second = build_trainer("bert", data=reviewed).audit().decide({get_first_id(0): "question"})
    assert get_verified_labels(apply_decisions(create_issues(), first, second)) == {get_first_id(0): 2}
    assert get_verified_labels(apply_decisions(reviewed, second)) == {get_first_id(0): 2}


@pytest.mark.parametrize("dropped", [[], ["id"]])
def test_duplicates_of_a_corrected_row_are_corrected_too(dropped):
    rows = create_issues().to_list()
    original = next(row for row in rows if row["label"] == 0)
    rows += [original | {"id": "copy"}, original | {"id": "other", "label": 2}]
    data = Dataset.from_list(rows, features=create_issues().features).remove_columns(dropped)
    decisions = build_trainer("bert", data=data).audit().decide({rows.index(original): "feature"})
    reviewed = apply_decisions(data, decisions)
    assert reviewed["label"][-2:] == [1, 2] and sum(reviewed["label_verified"]) == 2
    assert sum(apply_decisions(data.select(range(97, -1, -1)), decisions)["label_verified"]) == 2


def test_rows_that_only_share_a_string_are_not_duplicates():
    data = create_table_dataset().add_column("project", ["ant"] * 96)
    reviewed = apply_decisions(data, build_trainer(data=data).audit().decide({3: (data[3]["label"] + 1) % 3}))
    assert sum(reviewed["label_verified"]) == 1


@pytest.mark.parametrize("feature", [ClassLabel(names=NAMES), Value("int64"), Value("uint8")], ids=str)
def test_a_discarded_row_leaves_training_and_stays_discarded(feature):
    data = create_issues().cast_column("label", feature)
    first = build_trainer("bert", data=data).audit().decide({"T-3": None, get_first_id(1): 0})
    first.save("first.json")
    assert '"label": null' in Path("first.json").read_text()
    reviewed = apply_decisions(data, "first.json")
    assert get_verified_labels(reviewed) == {"T-3": -100, get_first_id(1): 0}
    assert reviewed.features["label"] == (Value("int64") if feature == Value("uint8") else feature)

    reviewed.map(lambda row: {"text": row["text"].upper()}).save_to_disk("stored")
    assert Dataset.load_from_disk("stored").shuffle().flatten_indices()["label"][:].count(-100) == 1
    trainer = run_training("bert", data=reviewed.map(lambda rows: rows, batched=True))
    assert "T-3" not in trainer.clean_dataset["id"][:]
    trainer.save_model()
    later = LabelReport.load("out")
    assert 3 not in later.suspects().index and later.classes()["rows"].sum() == 95
    assert later.decide({}).entries == first.entries
    assert apply_decisions(reviewed, later.decide({})).to_dict() == reviewed.to_dict()


def test_a_discard_can_be_overruled_or_disputed(report, warnings):
    row = get_first_id(0)
    first = report.decide({row: None})
    reviewed = apply_decisions(create_issues(), first)
    second = build_trainer("bert", data=reviewed).audit().decide({row: "question"})
    assert (
        get_verified_labels(apply_decisions(reviewed, second))
        == get_verified_labels(apply_decisions(create_issues(), first, second))
        == {row: 2}
    )
    assert not get_verified_labels(apply_decisions(create_issues(), first, report.decide({row: "bug"})))
    assert f"{row} (a discard in these decisions against 'bug'" in warnings.text


def test_a_row_that_was_verified_in_a_custom_column_can_be_discarded():
    data = create_issues().add_column("label_verified", [True] + [False] * 95)
    reviewed = apply_decisions(data, build_trainer("bert", data=data).audit().decide({0: None}))
    assert [entry["label"] for entry in build_trainer("bert", data=reviewed).audit().decide({}).entries] == [None]


def test_the_duplicates_of_a_discarded_row_stay():
    data = create_issues().select([*range(96), 0]).remove_columns("id")
    reviewed = apply_decisions(data, build_trainer("bert", data=data).audit().decide({96: None}))
    assert (reviewed[0]["label"], reviewed[96]["label"]) == (data[0]["label"], -100)
