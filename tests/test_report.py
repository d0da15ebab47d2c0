"""`LabelReport`: its tables, its summary, its file, and two rounds of review."""

import json
from pathlib import Path

import pandas as pd
import pytest
from datasets import ClassLabel

from hf_robusttrainer import Decisions, LabelReport, apply_decisions

from .support import (
    build_trainer,
    create_model,
    create_table_dataset,
    create_text_dataset,
    get_flagged_rows,
    get_mislabelled_rows,
    get_tokenizer,
    get_weights,
    run_training,
)

NAMES = ["red", "<b>blue</b>", "green"]


def add_names_and_ids(data):
    return data.cast_column("label", ClassLabel(names=NAMES)).add_column("id", [f"T-{row}" for row in range(len(data))])


@pytest.fixture
def report():
    return build_trainer("bert", data=add_names_and_ids(create_text_dataset())).audit()


def test_an_audit_scores_labels_without_training():
    trainer = build_trainer("bert")
    before = get_weights(trainer)
    assert {*trainer.audit().suspects(12)["row"]} == get_mislabelled_rows(create_text_dataset())
    assert get_weights(trainer).equal(before)


def test_rows_have_names_ids_and_texts(report):
    data, row = create_text_dataset(), int(report.suspects(1)["row"].iloc[0])
    line = report.to_pandas().iloc[row]
    assert (line["id"], line["text"]) == (f"T-{row}", data[row]["text"])
    assert (line["label_name"], line["suggested_name"]) == (NAMES[data[row]["label"]], NAMES[data[row]["truth"]])
    assert report.suspects()["score"].is_monotonic_decreasing
    assert report.to_dataset()["flagged"] == report.to_pandas()["flagged"].tolist()


def test_the_models_class_names_come_first_and_decoded_tokens_replace_missing_text():
    parts = {"model": create_model("bert", id2label=dict(enumerate("xyz")))}
    report = build_trainer(
        "bert", data=add_names_and_ids(create_text_dataset()).remove_columns("text"), parts=parts
    ).audit()
    assert report.class_names == ["x", "y", "z"]
    assert report.to_pandas()["text"].tolist() == list(create_text_dataset()["text"])


def test_an_id2label_with_string_keys_keeps_its_names():
    trainer = build_trainer("bert")
    trainer.model.config.id2label = {"2": "z", "0": "x", "1": "y"}
    assert trainer.audit().class_names == ["x", "y", "z"]


def test_the_class_summary_is_close_to_the_truth(report):
    data = create_text_dataset().to_pandas()
    actual = pd.crosstab(data["label"], data["truth"]).to_numpy()
    assert report.noise_matrix().to_numpy() == pytest.approx(actual, abs=1.5)
    classes = report.classes()
    assert classes["rows"].tolist() == actual.sum(1).tolist()
    assert classes["flagged"].tolist() == (actual.sum(1) - actual.diagonal()).tolist()
    assert all(other in set(NAMES) - {name} for name, other in zip(NAMES, classes["confused_with"], strict=True))


def test_the_summary_is_printed_and_escaped_in_a_notebook(report):
    assert f"disputes {report.to_pandas()['flagged'].sum()} of 96 labels" in str(report)
    assert "&lt;b&gt;blue" in report._repr_html_() and "<b>" not in report._repr_html_()


def test_a_saved_report_loads_unchanged(report):
    report.save("saved")
    loaded = LabelReport.load("saved")
    pd.testing.assert_frame_equal(loaded.rows, report.rows)
    assert loaded.to_html() == report.to_html()
    report.rows.to_parquet("other.parquet")
    with pytest.raises(ValueError, match="not a robusttrainer-report file"):
        LabelReport.load("other.parquet")


def test_two_rounds_of_review(report):
    data, truth = add_names_and_ids(create_text_dataset()), create_text_dataset()["truth"]
    first = report.suspects(4)["row"].tolist()
    report.decide({row: NAMES[truth[row]] for row in first}).save("first.json")
    # Decisions apply before tokenising as well.
    reviewed = apply_decisions(data.select_columns(["id", "text", "label"]), "first.json")
    assert reviewed.features["label"].names == NAMES and list(data["label"]) == list(create_text_dataset()["label"])
    trainer = run_training("bert", data=reviewed.map(lambda rows: get_tokenizer()(rows["text"]), batched=True))
    assert get_flagged_rows(trainer) <= get_mislabelled_rows(data) - set(first)

    later = trainer.label_report()
    second = later.suspects(8)["row"].tolist()
    reviewed = apply_decisions(data, later.decide({row: truth[row] for row in second}))
    assert list(reviewed["label"]) == list(truth)
    assert {row for row, is_verified in enumerate(reviewed["label_verified"]) if is_verified} == {*first, *second}
    assert [reviewed[row]["label_before_review"] for row in first] == [data[row]["label"] for row in first]


def test_decisions_follow_rows_that_have_moved_and_keep_the_format(report):
    reviewed = apply_decisions(
        add_names_and_ids(create_text_dataset()).shuffle(seed=0).with_format("torch"), report.decide({5: "green"})
    )
    assert [(row["id"], row["label"].item()) for row in reviewed if row["label_verified"]] == [("T-5", 2)]


def test_decisions_for_rows_of_numbers():
    decisions = build_trainer().audit().decide({3: 2})
    assert apply_decisions(create_table_dataset(), decisions)[3]["label"] == 2
    with pytest.raises(ValueError, match="row 3 was edited or deleted"):
        apply_decisions(create_table_dataset(seed=1), decisions)


def test_decisions_for_other_data_are_refused_by_name(report):
    label = create_text_dataset()[5]["label"]
    report.decide({5: label}).save("mine.json")
    others = {
        "T-5 was edited or deleted": add_names_and_ids(create_text_dataset(seed=1)),
        "they know rows by": create_table_dataset(),
        "T-5 was relabelled": add_names_and_ids(
            create_text_dataset().map(lambda row: {"label": (row["label"] + 1) % 3})
        ),
        "they give rows the classes": add_names_and_ids(create_text_dataset()).cast_column(
            "label", ClassLabel(names=list("abcd"))
        ),
    }
    for reason, data in others.items():
        with pytest.raises(ValueError, match=f"mine.json, made for other data: .*{reason}"):
            apply_decisions(data, "mine.json")


def test_decisions_are_validated_and_not_overwritten_by_default(report):
    for labels, message in (({96: 0}, "no row 96"), ({0: "pink"}, "not among"), ({0: 3}, "not among")):
        with pytest.raises(ValueError, match=message):
            report.decide(labels)
    report.decide({0: 1}).save("mine.json")
    with pytest.raises(FileExistsError):
        report.decide({1: 1}).save("mine.json")
    assert json.loads(Path("mine.json").read_text())["format_version"] == 3
    assert [entry["row"] for entry in Decisions.load("mine.json").entries] == [0]
