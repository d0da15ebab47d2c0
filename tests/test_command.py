import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest
from datasets import Dataset

from hf_robusttrainer import LabelReport, RobustTrainer, apply_decisions
from hf_robusttrainer.backbones import table_model
from hf_robusttrainer.cli.reports import ReportWriter
from robusttrainer.__main__ import main

from .support import (
    SECRET,
    create_model,
    create_table_dataset,
    create_text_dataset,
    find_files_with_secret,
    get_mislabelled_rows,
    get_tokenizer,
    launch_two_processes,
    run_python,
)

NAMES = ["red", "=1+1", "grün"]
COMMON_FLAGS = ["--model_name_or_path", "encoder", "--use_cpu", "--learning_rate", "0.01", "--num_train_epochs", "3"]


@pytest.fixture(autouse=True)
def export():
    create_model("bert").bert.save_pretrained("encoder")
    get_tokenizer().save_pretrained("encoder")
    rows = pd.DataFrame({"Issue key": [f"A-{n}" for n in range(96)], "Summary": create_text_dataset()["text"][:]})
    rows["Issue Type"] = [NAMES[label] for label in create_text_dataset()["label"]]
    pd.concat([pd.DataFrame({"Issue key": ["B-1"], "Summary": ["=HYPERLINK(1)"]}), rows]).to_csv(
        "rows.csv", index=False
    )


def test_help_imports_nothing_heavy():
    result = run_python("-X", "importtime", "-m", "robusttrainer", "train", "--help")
    assert "--decisions" in result.stdout and "torch" not in result.stderr


def test_audit_review_train_and_predict(capsys):
    main(["audit", "rows.csv", *COMMON_FLAGS])
    assert "Read 96 labelled rows in 3 classes. Kept 1 rows with no label." in capsys.readouterr().out
    assert {path.name for path in Path("audit").iterdir()} == {"_label_report.parquet", "_review.html", "_suspects.csv"}
    suspects = pd.read_csv("audit/_suspects.csv")
    assert {*suspects["file_row"][:12] - 2} == get_mislabelled_rows(create_text_dataset()) and "'=1+1" in suspects[
        "label_name"
    ].tolist()

    row = min(get_mislabelled_rows(create_text_dataset()))
    LabelReport.load("audit").decide({f"A-{row}": NAMES[create_text_dataset()[row]["truth"]]}).save("decisions.json")
    flags = ["--decisions", "decisions.json", "--eval_file", "rows.csv", "--num_train_epochs", "20"]
    flags += ["--learning_rate", "0.01"]
    main(["train", "rows.csv", *COMMON_FLAGS, *flags])
    (checked,) = LabelReport.load("model-report").to_pandas().query("verified").itertuples()
    assert (checked.id, checked.label_name) == (f"A-{row}", NAMES[create_text_dataset()[row]["truth"]])
    assert json.loads(Path("model/all_results.json").read_text())["eval_accuracy"] > 0.8
    assert "Mcc" in Path("model/README.md").read_text()

    capsys.readouterr()
    main(["predict", "model", "rows.csv"])
    predicted = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert predicted["Summary"][0] == "'=HYPERLINK(1)"
    assert (
        predicted["predicted_label"][1:].str.lstrip("'") == [NAMES[label] for label in create_text_dataset()["truth"]]
    ).mean() > 0.9
    assert predicted.filter(like="p_").sum(axis=1).tolist() == pytest.approx([1] * 97, abs=1e-3)
    main(["predict", "model", "rows.csv", "--output", "predicted.csv"])
    assert pd.read_csv("predicted.csv").equals(predicted)


def test_nothing_is_replaced_without_overwrite():
    main(["train", "rows.csv", "--max_steps", "2", *COMMON_FLAGS])
    Path("model/decisions.json").write_text("mine")
    Path("other/checkpoint-2").mkdir(parents=True)
    before = Path("model/model.safetensors").read_bytes()
    for command in (
        ["train", "rows.csv", *COMMON_FLAGS],
        ["train", "rows.csv", "--output_dir", "new", "--report_dir", "model-report", *COMMON_FLAGS],
        ["train", "rows.csv", "--resume_from_checkpoint", "other/checkpoint-2", *COMMON_FLAGS],
        ["audit", "rows.csv", "--output_dir", "model-report", *COMMON_FLAGS],
        ["predict", "model", "rows.csv", "--output", "rows.csv"],
    ):
        with pytest.raises(SystemExit, match="--overwrite"):
            main(command)
    assert Path("model/model.safetensors").read_bytes() == before
    main(["train", "rows.csv", "--overwrite", "--max_steps", "1", *COMMON_FLAGS])
    assert Path("model/model.safetensors").read_bytes() != before and Path("model/decisions.json").read_text() == "mine"


def test_the_text_goes_beside_the_model_and_an_audit_stays_out_of_it():
    pd.read_csv("rows.csv").assign(Description=SECRET).to_csv("rows.csv")
    main(["train", "rows.csv", "--max_steps", "2", *COMMON_FLAGS])
    assert not find_files_with_secret("model") and len(find_files_with_secret("model-report")) == 3
    with pytest.raises(SystemExit, match="model is a model's directory"):
        main(["audit", "rows.csv", "--output_dir", "model", "--overwrite", *COMMON_FLAGS])


def test_overwrite_leaves_nothing_of_the_earlier_run(monkeypatch):
    main(["train", "rows.csv", "--max_steps", "3", "--eval_file", "rows.csv", *COMMON_FLAGS])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RobustTrainer, "training_step", Mock(side_effect=KeyboardInterrupt))
        main(["train", "rows.csv", "--overwrite", *COMMON_FLAGS])
    assert not list(Path("model").glob("checkpoint-*")) and Path("model/eval_results.json").exists()
    main(["train", "rows.csv", "--overwrite", "--max_steps", "1", *COMMON_FLAGS])
    assert not list(Path("model").glob("*_results.json")) and "Mcc" not in Path("model/README.md").read_text()


@pytest.mark.parametrize("names", [("id", "text", "label"), ("Issue key", "Summary", "Issue Type")])
def test_the_commands_decisions_apply_to_the_export_as_it_is(names):
    export = pd.read_csv("rows.csv").dropna().set_axis(names, axis=1)
    export[names[1]] += " "
    export.to_csv("rows.csv", index=False)
    main(["audit", "rows.csv", *COMMON_FLAGS])
    data = Dataset.from_pandas(export).class_encode_column(names[2])
    reviewed = apply_decisions(data, LabelReport.load("audit").decide({"A-5": "grün"}), label_column=names[2])
    assert reviewed[5]["label_verified"] and data.features[names[2]].int2str(reviewed[5][names[2]]) == "grün"


def test_the_encoding_flag_holds_for_the_rows_and_the_eval_file(capsys):
    rows = pd.read_csv("rows.csv")
    rows.to_csv("rows.csv", encoding="cp850")
    rows[rows["Issue Type"] == "grün"].to_csv("test.csv", encoding="cp850")
    main(["train", "rows.csv", "--encoding", "cp850", "--eval_file", "test.csv", "--max_steps", "1", *COMMON_FLAGS])
    assert {*LabelReport.load("model").class_names} == {*NAMES}
    assert f"test.csv: Read {create_text_dataset()['label'][:].count(2)} labelled rows" in capsys.readouterr().out


def test_a_discard_reaches_the_next_rounds_report():
    main(["audit", "rows.csv", *COMMON_FLAGS])
    LabelReport.load("audit").decide({"A-5": None}).save("decisions.json")
    main(["train", "rows.csv", "--decisions", "decisions.json", "--max_steps", "2", *COMMON_FLAGS])
    assert [(e["id"], e["label"]) for e in LabelReport.load("model-report").decide({}).entries] == [("A-5", None)]
    assert "A-5" not in pd.read_csv("model-report/_suspects.csv")["id"].tolist()


def test_the_verified_column_marks_rows():
    pd.read_csv("rows.csv").assign(Checked=["", "yes", "TRUE", *["no"] * 94]).to_csv("rows.csv")
    main(["audit", "rows.csv", "--verified_column", "checked", *COMMON_FLAGS])
    assert LabelReport.load("audit").to_pandas().query("verified")["id"].tolist() == ["A-0", "A-1"]


def test_predict_with_the_fnn_reads_columns_by_name():
    features = pd.DataFrame(create_table_dataset()["features"][:], columns=list("abcdef"))
    table_model(features.to_numpy(), ["no", "yes"], list("abcdef")).save_pretrained("fnn")
    for name, rows in {"first": features, "second": features.iloc[:, ::-1].assign(note="x")}.items():
        rows.to_csv("files.csv", index=False)
        main(["predict", "fnn", "files.csv", "--output", name])
    assert pd.read_csv("first")["p_yes"].equals(pd.read_csv("second")["p_yes"])
    assert pd.read_csv("first")["p_yes"].nunique() > 10


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["train", "missing.csv"], "missing.csv does not exist"),
        (["train", "rows.csv", "--epochs", "2"], "Unknown arguments: --epochs"),
        (["train", "rows.csv", "--label_column", "kind"], "The columns are .*Issue Type"),
        (["train", "rows.csv", "--decisions", "rows.csv", *COMMON_FLAGS], "rows.csv .* not a decisions file"),
        (["train", "rows.csv", "--report_dir", "model/report"], "Name a --report_dir outside it"),
        (["train", "rows.csv", "--report_dir", "rows.csv/report"], "Cannot write to .*--report_dir"),
        (["train", "rows.csv", "--output_dir", "rows.csv/model"], "Cannot write to .*--output_dir"),
        (["audit", "rows.csv", "--resume_from_checkpoint", "true"], "nothing to resume"),
        (["predict", "encoder", "rows.csv"], "not a trained classifier"),
        (["predict", "no/such/model", "rows.csv"], "Cannot load the model no/such/model"),
        (["predict", "encoder", "rows.csv", "--output", "rows.csv/out.csv"], "Cannot write to .*--output"),
        (["train", "rows.csv", "--model_name_or_path", "missing.zip"], "Check --model_name_or_path"),
        (["train", "rows.csv", "--decisions", "missing.json", *COMMON_FLAGS], "no file missing.json"),
        (["train", "rows.csv", "--load_best_model_at_end"], "arguments are not valid"),
        (["train", "rows.csv", "--resume_from_checkpoint", "missing", *COMMON_FLAGS], "missing is no checkpoint"),
        (["train", "rows.csv", "--compare"], "--compare needs rows to score.*--eval_file"),
        (["train", "rows.csv", "--eval_strategy", "epoch"], "needs an --eval_file"),
        (["train", "missing", "--split", "dev"], "missing is no file, and its split 'dev'"),
    ],
)
def test_errors_are_one_line(command, message):
    with pytest.raises(SystemExit, match=message):
        main(command)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_truncated_model_file_gives_a_one_line_error(name):
    create_model("bert").save_pretrained("encoder")
    path = Path("encoder", name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    for command in (["audit", "rows.csv", *COMMON_FLAGS], ["predict", "encoder", "rows.csv"]):
        with pytest.raises(SystemExit, match=r"Cannot load the model encoder.*damaged file"):
            main(command)


def test_a_missing_vocabulary_and_a_truncated_archive_give_one_line_errors(monkeypatch, tmp_path):
    monkeypatch.setattr("hf_robusttrainer.models.loading.cached_assets_path", lambda *names: tmp_path)
    archive = Path(shutil.make_archive("archive", "gztar", "encoder"))
    archive.write_bytes(archive.read_bytes()[:2000])
    with pytest.raises(SystemExit, match=r"Cannot load the model archive.tar.gz"):
        main(["audit", "rows.csv", *COMMON_FLAGS, "--model_name_or_path", archive.name])
    for path in Path("encoder").glob("tokenizer*"):
        path.unlink()
    with pytest.raises(SystemExit, match="no vocabulary"):
        main(["audit", "rows.csv", *COMMON_FLAGS])


def test_a_second_train_on_one_directory_is_refused_until_the_first_has_ended(monkeypatch):
    errors, write_report = [], ReportWriter.write

    def start_second_run(writer, report):
        with ThreadPoolExecutor() as executor:
            errors.append(executor.submit(main, ["train", "rows.csv", "--overwrite", *COMMON_FLAGS]).exception())
        write_report(writer, report)

    monkeypatch.setattr(ReportWriter, "write", start_second_run)
    main(["train", "rows.csv", "--max_steps", "1", *COMMON_FLAGS])
    assert ["Another run is writing to model" in str(error) for error in errors] == [True]


@pytest.mark.parametrize("step", ["cli.train.evaluate_model", "cli.reports.write_csv"])
def test_a_failure_after_training_does_not_cost_the_model(step, monkeypatch):
    monkeypatch.setattr(f"hf_robusttrainer.{step}", Mock(side_effect=MemoryError))
    with suppress(MemoryError):
        main(["train", "rows.csv", "--max_steps", "1", "--held_out_share", "0.2", *COMMON_FLAGS])
    main(["predict", "model", "rows.csv", "--output", "predictions.csv"])
    assert len(pd.read_csv("predictions.csv")) == 97


@pytest.mark.parametrize(
    ("name", "replacement", "message"),
    [
        ("example_reader.read_table", Mock(side_effect=ValueError("a library's")), "library"),
        ("class_names.get_class_key", int, "invalid literal"),
    ],
)
def test_an_error_that_we_did_not_raise_keeps_its_traceback(name, replacement, message, monkeypatch):
    monkeypatch.setattr(f"hf_robusttrainer.data.{name}", replacement)
    with pytest.raises(ValueError, match=message):
        main(["audit", "rows.csv", *COMMON_FLAGS])


def test_it_runs_under_accelerate_launch_on_two_processes():
    launch_two_processes(
        "-m", "robusttrainer", "train", "rows.csv", "--held_out_share", 0.1, "--compare", *COMMON_FLAGS
    )
    # Three epochs of about 90 rows take 18 steps of 16 on one process.
    assert [path.name for path in Path("model").glob("checkpoint-*")] == ["checkpoint-9"]
    assert len(LabelReport.load("model-report").rows) == 97
