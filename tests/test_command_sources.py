"""The command with several label sources, gold rows, unlabelled rows and stored settings."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hf_robusttrainer import Decisions, LabelReport

from .command_support import CLASS_NAMES, generate_rows, read_json, run_command, save_encoder


@pytest.fixture(autouse=True)
def encoder():
    save_encoder()


def add_noise(labels, fraction, seed):
    generator = np.random.default_rng(seed)
    return labels.mask(generator.random(len(labels)) < fraction, generator.choice(CLASS_NAMES, len(labels)))


def compute_accuracy(rows):
    """Return the accuracy of the saved model against `truth`."""
    rows.to_csv("test.csv", index=False)
    run_command("evaluate model test.csv --label_column truth --output metrics.json --overwrite")
    return read_json("metrics.json")["accuracy"]


@pytest.mark.parametrize("layout", ["columns", "votes"])
def test_sources_are_rated_and_the_card_omits_their_names(layout, capsys):
    rows = generate_rows().drop(columns="label")
    error_rates = {"Alice": 0.1, "Bob": 0.3, "Carol": 1.0}
    votes = {name: add_noise(rows["truth"], rate, seed) for seed, (name, rate) in enumerate(error_rates.items())}
    table = rows.drop(columns="truth").assign(**votes)
    flags = "--source_columns Alice Bob Carol"
    if layout == "votes":
        table = table.melt(["id", "text"], var_name="worker", value_name="answer")
        flags = "--annotator_column worker --label_column answer"
    table.to_csv("rows.csv", index=False)
    run_command(f"train rows.csv {flags} --num_train_epochs 6")

    output, report = capsys.readouterr().out, LabelReport.load("model-report")
    assert "Alice: 240 labels" in output and "rest on noisy labels" in output
    assert report.sources().sort_values("accuracy")["source"].tolist() == ["Carol", "Bob", "Alice"]
    assert (report.to_pandas()["suggested_name"] == rows["truth"]).mean() > 0.95
    assert "## Label sources\n\n    Label sources:" in Path("model/README.md").read_text()
    assert not [path for path in Path("model").iterdir() if b"Alice" in path.read_bytes()]
    assert compute_accuracy(generate_rows(60, seed=1)) > 0.9

    report.decide({0: "red"}).save("decisions.json")
    run_command("audit rows.csv --decisions decisions.json")
    assert (
        len(LabelReport.load("audit").rows) == 240 and "Alice" in LabelReport.load("audit").sources()["source"].tolist()
    )


def test_gold_rows_give_the_same_report_by_every_route(capsys):
    rows = generate_rows(96, noise=0.3)
    gold_labels = rows.pop("truth").where(rows.index < 30)
    corrected = rows.assign(label=gold_labels.fillna(rows["label"]), done=gold_labels.notna())
    rows.to_csv("rows.csv", index=False)
    run_command("audit rows.csv --output_dir first")
    LabelReport.load("first").decide(dict(zip(rows["id"], gold_labels.dropna(), strict=False))).save("decisions.json")
    routes = [
        (rows, "--decisions decisions.json"),
        (rows.assign(verified_label=gold_labels), ""),
        (rows.assign(expert=gold_labels), "--verified_column expert"),
        (corrected.assign(label_before_review=rows["label"].where(corrected["done"])), "--verified_column done"),
    ]
    error_count, reports = (gold_labels.dropna() != rows["label"][:30]).sum(), []
    for table, flags in routes:
        table.to_csv("rows.csv", index=False)
        capsys.readouterr()
        run_command(f"audit rows.csv --overwrite {flags}")
        assert f"Rows checked: 30, of which {error_count} had a wrong label" in capsys.readouterr().out
        reports.append(LabelReport.load("audit").rows[["label", "verified", "label_before_review", "score"]])
    for report in reports[1:]:
        pd.testing.assert_frame_equal(report, reports[0], atol=1e-4)

    corrected.to_csv("rows.csv", index=False)
    run_command("audit rows.csv --overwrite --verified_column done")
    assert "had a wrong label" not in capsys.readouterr().out


def test_a_file_without_labels_trains_on_a_models_answers_which_are_never_verified(capsys):
    rows = generate_rows(240, noise=0)
    rows[["id", "text"]].to_csv("rows.csv", index=False)
    with pytest.raises(SystemExit, match="No row has a label to train on"):
        run_command("train rows.csv --classes red green blue")
    run_command("audit rows.csv --classes red green blue")
    answers = dict(zip(rows["text"], rows["truth"], strict=True))
    report = LabelReport.load("audit")
    report.annotate(lambda texts: [answers[text] for text in texts], max_rows=60, source="llm").save("decisions.json")
    generate_rows(60, seed=1, noise=0).to_csv("newer.csv", index=False)
    capsys.readouterr()

    run_command("train rows.csv --decisions decisions.json --eval_file newer.csv --num_train_epochs 8")
    scores = read_json("model/eval_results.json")
    assert scores["eval_accuracy"] > 0.9 and scores["tfidf_accuracy"] > 0.7
    assert "--classes red green blue" in capsys.readouterr().out
    assert not LabelReport.load("model-report").rows["verified"].any()
    rows.assign(label="red").to_csv("rows.csv", index=False)
    run_command("evaluate model rows.csv --decisions decisions.json --output metrics.json")
    metrics = read_json("metrics.json")
    assert metrics["checked_rows"] == 0 and metrics["accuracy"] < 0.6


def test_several_decisions_files_restore_the_audits_settings():
    rows = generate_rows(96).rename(columns={"text": "Größe", "label": "kind"})
    rows.assign(text="the", label="x").to_csv("rows.csv", index=False, encoding="cp850")
    run_command("audit rows.csv --text_columns Größe --label_column kind --classes red blue --encoding cp850")
    report = LabelReport.load("audit")
    report.decide({0: "red", 1: "red"}, source="ann").save("ann.json")
    report.decide({1: "blue", 2: "blue"}, source="bob").save("bob.json")
    assert Decisions.load("bob.json").settings["input_file"] == "rows.csv"

    run_command("train rows.csv --decisions ann.json bob.json --max_steps 1")
    second_report = LabelReport.load("model-report")
    assert second_report.rows["id"].equals(report.rows["id"]) and second_report.settings == report.settings
    assert second_report.to_pandas().query("verified")["row"].tolist() == [0, 2]
    assert second_report.disagreements()["source"].tolist() == ["ann", "bob"]


@pytest.mark.parametrize("task", ["multi_label", "regression"])
def test_other_tasks_combine_sources_gold_rows_unlabelled_rows_and_a_models_answers(task):
    rows = generate_rows(120, noise=0)
    is_multi_label = task == "multi_label"
    answers = rows.pop("truth").map(lambda name: [name] if is_multi_label else float(len(name)))
    cells = answers.map(json.dumps)
    columns = {"label": rows.index < 80, "second": rows.index % 2 == 0, "verified_label": rows.index < 5}
    rows.assign(**{name: cells.where(mask) for name, mask in columns.items()}).to_csv("rows.csv", index=False)
    run_command(f"audit rows.csv --task {task} --source_columns second")
    annotations = LabelReport.load("audit").annotations
    store = annotations.create_store()
    store.add_annotation(101, answers[101], "llm", is_human=False)
    store.add_annotation(103, None, "llm", is_human=False)
    annotations.to_decisions(store).save("decisions.json")

    run_command("train rows.csv --decisions decisions.json --held_out_share 0.2 --compare --max_steps 2")
    report = LabelReport.load("model-report")
    assert len(report.rows) == 120 and report.rows["verified"].sum() == 5
    assert {"second", "llm"} <= {*report.sources()["source"]}
    assert read_json("model/eval_results.json")["eval_checked_rows"] == 0
