"""Files of each format, kept in `stored/`, must load completely. `create_stored_files.py` adds a format."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from datasets import Dataset
from transformers import AutoConfig, AutoModelForSequenceClassification

from hf_robusttrainer import LabelReport, apply_decisions
from hf_robusttrainer.arguments import METHODS
from hf_robusttrainer.saving.provenance import find_seen_examples, is_fine_tuned

from .create_stored_files import STORED, compute_logits
from .support import build_trainer, run_training

for_each_version = pytest.mark.parametrize("directory", sorted(STORED.glob("v*")), ids=lambda path: path.name)


def read_expected(directory, name):
    return json.loads((directory / "expected.json").read_text())[name]


def load_dataset(directory):
    return Dataset.from_dict(read_expected(directory, "rows"))


@for_each_version
def test_models(directory):
    for name, logits in compute_logits(directory).items():
        assert logits == pytest.approx(read_expected(directory, name), abs=1e-5)


@for_each_version
def test_reports_and_decisions(directory):
    report = LabelReport.load(directory / "bilstm")
    table = report.to_pandas()
    pd.testing.assert_frame_equal(table, pd.DataFrame(read_expected(directory, "report")).astype(table.dtypes))
    assert report.history and "Label review" in report.to_html()
    assert apply_decisions(load_dataset(directory), directory / "decisions.json")[3]["label_verified"]


@for_each_version
@pytest.mark.parametrize("method", METHODS)
def test_checkpoints(directory, method):
    trainer = build_trainer("bilstm", data=load_dataset(directory), method=method, contrastive_weight=0)
    trainer.train(resume_from_checkpoint=str(directory / f"checkpoint-{method}"))
    history = trainer.label_report().history
    assert trainer.state.global_step == 6 and history[0] == read_expected(directory, f"first_{method}_selection")


def test_version_1_directories_that_were_pushed():
    for name, source in {"out/checkpoint-3": "checkpoint-auto", "out/final": "bilstm"}.items():
        directory = Path(shutil.copytree(STORED / "v1" / source, name))
        (directory / ".cache/huggingface").mkdir(parents=True)
        shutil.move(next(directory.glob("_*")), directory / ".cache/huggingface")
    expected = LabelReport.load("out/final").rows
    assert "text" in expected
    trainer = build_trainer("bilstm", data=load_dataset(STORED / "v1"))
    trainer.train(resume_from_checkpoint=True)
    assert trainer.label_report().history[0] == read_expected(STORED / "v1", "first_auto_selection")
    trainer.save_model()
    assert not list(Path("out").rglob("*.parquet"))
    assert LabelReport.load("out/final").rows.equals(expected)


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("is_retrained", [True, False])
def test_saving_over_an_old_model_moves_its_private_files_out(version, is_retrained):
    shutil.copytree(STORED / version / "bilstm", "out")
    Path("out/_suspects.csv").write_text("with my notes")
    Path("out/_review.html").touch()
    expected, model = LabelReport.load("out").rows, AutoModelForSequenceClassification.from_pretrained("out")
    assert is_fine_tuned(model.config)
    trainer = (
        run_training("bert", num_train_epochs=1) if is_retrained else build_trainer("bilstm", parts={"model": model})
    )
    trainer.save_model()
    assert not list(Path("out").glob("_*")) and is_fine_tuned(AutoConfig.from_pretrained("out"))
    (archive,) = Path("out-report/previous").iterdir()
    assert (archive / "_suspects.csv").read_text() == "with my notes"
    assert LabelReport.load(archive).rows.equals(expected)
    assert len(LabelReport.load("out").rows) == (96 if is_retrained else len(expected))


def test_saving_moves_the_unencrypted_state_out_of_an_old_checkpoint_which_still_resumes():
    shutil.copytree(STORED / "v2/checkpoint-auto", "out/checkpoint-3")
    build_trainer("bilstm").save_model()
    assert not list(Path("out").rglob("_robust_state*"))
    trainer = build_trainer("bilstm", data=load_dataset(STORED / "v2"), contrastive_weight=0)
    trainer.train(resume_from_checkpoint=True)
    assert trainer.label_report().history[0] == read_expected(STORED / "v2", "first_auto_selection")


def test_seen_examples_of_an_old_model_with_text_in_its_report():
    texts = [*load_dataset(STORED / "v1")["text"][:3], "an unseen text"]
    assert find_seen_examples(STORED / "v1/bilstm", texts).tolist() == [True, True, True, False]
