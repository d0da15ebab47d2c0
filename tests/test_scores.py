"""`evaluate`, and the rows on which `train` scores its model."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from hf_robusttrainer import LabelReport
from hf_robusttrainer.backbones import table_model
from hf_robusttrainer.recipe.held_out import select_holdout
from hf_robusttrainer.saving.provenance import find_seen_examples

from .command_support import generate_rows, generate_texts, read_json, run_command, save_encoder
from .support import create_model


@pytest.fixture
def export():
    save_encoder()
    rows = generate_rows().replace("blue", "blue\x1b[2J").rename(columns={"label": "kind"}).set_index("id")
    rows.drop(columns="truth").to_csv("rows.csv")
    return rows


def train_and_get_holdout_ids(flags=""):
    run_command(f"train rows.csv --label_column kind --overwrite {flags}")
    rows = LabelReport.load("model-report").rows
    return sorted(rows["id"][~find_seen_examples("model", rows["text"].tolist())])


def test_duplicates_stay_on_one_side():
    originals = generate_texts(200, 20)
    same_text = [text.upper() for text in originals[:40]]
    similar_text = [f"{text} again 2" for text in originals[40:80]]
    same_id = generate_texts(40, 20, seed=1)
    ids = [*[""] * 80, *map(str, range(120)), *[""] * 80, *map(str, range(40))]
    rows = pd.DataFrame({"text": originals + same_text + similar_text + same_id, "id": ids})
    holdout = select_holdout(rows, np.zeros(320, int), np.zeros(320, bool), 0.25)
    is_held_out = rows.index.isin(holdout.index)
    assert (is_held_out[:120] == is_held_out[200:]).all() and 70 < len(holdout) <= 80
    assert all(is_held_out[start : start + 40].any() for start in (0, 40, 80))


def test_rare_classes_excluded_rows_and_half_of_the_eligible_rows_stay_in_training():
    rows, labels = pd.DataFrame({"text": generate_texts(200, 5)}), np.repeat([0, 1, 2], [1, 19, 180])
    holdout = select_holdout(rows, labels, (rows.index >= 20) & (rows.index < 170), 0.2).index
    assert np.bincount(labels[holdout]).tolist() == [0, 3, 15] and not holdout.isin(range(20, 170)).any()


def test_holdout_labels_never_reach_the_model_and_can_be_reviewed(export, capsys):
    holdout_ids = train_and_get_holdout_ids("--compare")
    output, weights = capsys.readouterr(), load_file("model/model.safetensors")
    assert f"on {len(holdout_ids)} rows" in output.out and "rest on noisy labels" in output.out
    assert "blue\\x1b" in output.out and not {*"\r\x1b{"} & {*output.out, *output.err}
    assert all(title in output.out for title in ("Plain Trainer", "TF-IDF with logistic regression", "Always 'red'"))
    scores = read_json("model/eval_results.json")
    assert scores["eval_rows"] == len(holdout_ids) >= 20
    assert scores["compare_accuracy_low"] <= scores["compare_accuracy_high"]
    assert scores["constant_accuracy"] == pytest.approx((export["kind"][holdout_ids] == "red").mean())
    assert scores["tfidf_macro_f1"] > 0.7
    report = LabelReport.load("model-report").to_pandas().set_index("id")
    assert (report["flagged"] == (export["kind"] != export["truth"]))[holdout_ids].mean() > 0.9

    export.drop(holdout_ids).to_csv("rows.csv")
    assert not train_and_get_holdout_ids("--held_out_share 0")
    assert all((values == weights[name]).all() for name, values in load_file("model/model.safetensors").items())


def test_a_resumed_run_holds_out_the_same_rows(export):
    flags = "--max_steps 4 --save_strategy steps --save_steps 2"
    holdout_ids, weights = train_and_get_holdout_ids(flags), Path("model/model.safetensors").read_bytes()
    assert train_and_get_holdout_ids(f"{flags} --resume_from_checkpoint model/checkpoint-2") == holdout_ids
    assert Path("model/model.safetensors").read_bytes() == weights


def test_scarce_verified_rows_are_trained_on_and_plentiful_ones_are_scored_on(export, capsys):
    first_ids = train_and_get_holdout_ids("--max_steps 1")
    LabelReport.load("model-report").decide({first_ids[0]: "red", first_ids[1]: None}).save("decisions.json")
    second_ids = train_and_get_holdout_ids("--max_steps 1 --decisions decisions.json")
    assert first_ids[0] not in second_ids and len({*first_ids} & {*second_ids}) >= len(first_ids) - 3
    export.assign(done="yes").to_csv("rows.csv")
    capsys.readouterr()
    assert train_and_get_holdout_ids("--max_steps 1 --verified_column done") == first_ids
    assert "rest on checked labels" in capsys.readouterr().out


def test_evaluate_agrees_with_predict_and_saves_thresholds(export, capsys):
    run_command("train rows.csv --label_column kind --num_train_epochs 4")
    assert "confidence_thresholds" not in read_json("model/config.json")
    rows = generate_rows(seed=1).replace("blue", "blue\x1b[2J").rename(columns={"label": "kind"})
    rows.loc[0, "kind"] = "pink"
    rows.assign(verified_label=rows["truth"].mask((rows.index >= 200) | (rows.index == 0))).to_csv("test.csv")
    with pytest.raises(SystemExit, match="has no thresholds"):
        run_command("predict model test.csv --threshold saved")
    capsys.readouterr()

    run_command("evaluate model test.csv --precision 0.85 --output metrics.json --save_thresholds")
    output, metrics = capsys.readouterr().out, read_json("metrics.json")
    assert "199 checked and 40 noisy" in output and "'pink'" in output
    assert np.trace(metrics["confusion"]) / 239 == metrics["accuracy"]
    for threshold, expected in ((metrics["threshold"], metrics), ("saved", metrics["class_thresholds"])):
        run_command(f"predict model test.csv --threshold {threshold} --output out.csv --overwrite")
        accepted = pd.read_csv("out.csv")[1:].dropna(subset="predicted_label")
        is_correct = accepted["predicted_label"] == accepted["verified_label"].fillna(accepted["kind"])
        assert len(accepted) / 239 == expected["coverage"] and is_correct.mean() == expected["precision"] >= 0.85
    assert accepted["meets_threshold"].all() and "## Confidence thresholds" in Path("model/README.md").read_text()
    run_command("evaluate model test.csv")
    assert "At the thresholds saved for a precision of 0.85" in capsys.readouterr().out


def test_evaluate_separates_training_rows_even_if_the_report_is_damaged(export, capsys):
    holdout_count = len(train_and_get_holdout_ids("--max_steps 1"))
    for _ in range(2):
        capsys.readouterr()
        run_command("evaluate model rows.csv --output metrics.json --overwrite")
        assert f"{240 - holdout_count} of 240 evaluation rows have a duplicate" in capsys.readouterr().out
        assert read_json("metrics.json")["unseen_macro_f1"] == read_json("model/eval_results.json")["eval_macro_f1"]
        Path("model-report/_label_report.parquet").write_bytes(b"PAR1 damaged")


def test_an_evaluation_file_may_have_only_verified_labels(export):
    export[["text", "truth"]][:30].rename(columns={"truth": "verified_label"}).to_csv("test.csv")
    run_command("train rows.csv --label_column kind --eval_file test.csv --max_steps 1")
    run_command("evaluate model test.csv --output metrics.json")
    assert read_json("model/eval_results.json")["eval_checked_rows"] == read_json("metrics.json")["checked_rows"] == 30
    export[["text"]].to_csv("test.csv")
    with pytest.raises(SystemExit, match=r"Cannot score on test.csv.*no column"):
        run_command("train rows.csv --label_column kind --eval_file test.csv --overwrite")


def test_evaluate_with_the_fnn(capsys):
    table_model(np.eye(2, dtype=np.float32), ["no", "yes"], ["a", "b"]).save_pretrained("fnn")
    Path("rows.csv").write_text("a,b,label\n1,2,no\n1,2,YES\n3,4,\n")
    run_command("evaluate fnn rows.csv")
    output = capsys.readouterr().out
    assert "Accuracy 0.500" in output and "No threshold" in output


@pytest.mark.parametrize(("layer_count", "is_shown"), [(1, False), (2, True)])
def test_a_load_report_is_shown_only_if_the_encoder_lacks_weights(export, layer_count, is_shown, caplog, monkeypatch):
    config = create_model("bert", num_hidden_layers=layer_count).config
    config.vocab_size = read_json("encoder/config.json")["vocab_size"]
    config.save_pretrained("encoder")
    monkeypatch.setattr(logging.getLogger("transformers"), "handlers", [caplog.handler])
    run_command("audit rows.csv --label_column kind")
    assert ("LOAD REPORT" in caplog.text) == is_shown
