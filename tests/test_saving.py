"""A model's directory holds one complete model, whatever interrupts a save."""

import errno
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pyarrow as pa
import pytest
import torch
from datasets import Dataset, concatenate_datasets
from transformers import AutoModelForSequenceClassification, TrainerCallback

from hf_robusttrainer import LabelReport, RobustTrainer
from hf_robusttrainer.data import arrow
from hf_robusttrainer.saving.directories import check_writable
from hf_robusttrainer.saving.lock import lock_output_directory
from hf_robusttrainer.saving.model import replace_model

from .support import build_trainer, create_model, create_table_dataset, create_text_dataset, get_weights, run_training

SAVE_EVERY_4_STEPS = {"save_strategy": "steps", "save_steps": 4}


def read_files(directory):
    """Without the empty lock file that a kill leaves."""
    paths = [path for path in Path(directory).iterdir() if path.is_file() and path.name != "_saving.lock"]
    return {path.name: path.read_bytes() for path in paths}


@pytest.fixture
def second_trainer():
    """A trained trainer whose `out` holds another model, that model's metrics and a file of the user's."""
    first_trainer = run_training(num_train_epochs=1)
    first_trainer.save_model()
    first_trainer.save_metrics("eval", {"eval_old": 1})
    Path("out/notes.txt").write_text("mine")
    model = create_model("bert", id2label=dict(enumerate("xyz")))
    return run_training("bert", parts={"model": model}, num_train_epochs=1)


def test_a_kill_at_any_point_of_a_save_leaves_one_complete_model(second_trainer, monkeypatch):
    old, snapshots = read_files("out"), []
    second_trainer.save_report = False

    def add_snapshot(operation):
        def snapshot_and_call(*args, **kwargs):
            snapshots.append(shutil.copytree("out", f"killed-{len(snapshots)}", symlinks=True))
            return operation(*args, **kwargs)

        return snapshot_and_call

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, add_snapshot(getattr(os, name)))
        second_trainer.save_model()
    new = read_files("out")
    assert {*old} - {*new} == {"eval_results.json", "all_results.json"}
    assert not [path for path in Path("out").iterdir() if path.is_symlink() or path.is_dir()]
    outcomes = {(read_files(snapshot) == old, read_files(snapshot) == new) for snapshot in snapshots}
    assert outcomes == {(True, False), (False, True)}
    for snapshot in snapshots[::3]:
        AutoModelForSequenceClassification.from_pretrained(snapshot)
        second_trainer.save_model(snapshot)
        assert sorted(os.listdir(snapshot)) == sorted(new)


@pytest.mark.skipif(sys.platform != "linux", reason="It needs /dev/full")
def test_a_full_disk_is_explained_and_leaves_the_old_model(second_trainer, monkeypatch):
    old, torch_save = read_files("out"), torch.save
    monkeypatch.setattr(torch, "save", lambda value, path: torch_save(value, "/dev/full"))
    with pytest.raises(OSError, match=r"No space left on the disk for out.*Free some space"):
        second_trainer.save_model()
    assert read_files("out") == old and sorted(os.listdir("out")) == sorted(old)
    with pytest.raises(OSError, match="No space left on the disk for checkpoints"):
        run_training(output_dir="checkpoints", **SAVE_EVERY_4_STEPS)


def test_saving_on_a_file_system_without_symlinks(second_trainer, monkeypatch):
    def raise_not_permitted(*args, **kwargs):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "symlink", raise_not_permitted)
    second_trainer.save_model()
    assert AutoModelForSequenceClassification.from_pretrained("out").config.id2label[0] == "x"
    assert not Path("out/eval_results.json").exists() and Path("out/notes.txt").exists()


def test_metrics_saved_before_the_new_model_are_kept(second_trainer):
    second_trainer.save_metrics("train", {"train_new": 1})
    second_trainer.save_model()
    assert Path("out/train_results.json").exists() and not Path("out/eval_results.json").exists()
    assert "eval_old" not in Path("out/all_results.json").read_text()


def test_a_loaded_model_keeps_its_report_and_metrics(second_trainer):
    old_model, old_report = read_files("out"), read_files("out-report")
    trainer = build_trainer(parts={"model": AutoModelForSequenceClassification.from_pretrained("out")})
    trainer.audit()
    trainer.save_model()
    assert read_files("out")["eval_results.json"] == old_model["eval_results.json"]
    assert read_files("out-report") == old_report


def test_further_training_drops_the_previous_runs_thresholds():
    model = create_model("fnn")
    model.config.confidence_thresholds = [0.9, 0.9, 0.9]
    run_training(parts={"model": model}, max_steps=1).save_model()
    assert "confidence_thresholds" not in Path("out/config.json").read_text()


def test_an_audit_never_replaces_the_report_from_training():
    trainer = run_training()
    expected = trainer.label_report().rows
    assert trainer.audit().rows.equals(expected)
    trainer.train_dataset = create_table_dataset(48, seed=1)
    assert len(trainer.audit().rows) == 48 and trainer.label_report().rows.equals(expected)


@pytest.mark.parametrize("owner, method", [(RobustTrainer, "label_report"), (LabelReport, "save")])
def test_a_failure_of_the_report_does_not_prevent_saving(owner, method, monkeypatch, warnings):
    def raise_overflow(*args, **kwargs):
        raise pa.ArrowInvalid("offset overflow")

    monkeypatch.setattr(owner, method, raise_overflow)
    trainer = run_training(**SAVE_EVERY_4_STEPS)
    trainer.save_model("model")
    saved = AutoModelForSequenceClassification.from_pretrained("model")
    assert torch.equal(saved.classifier.weight, trainer.model.classifier.weight.cpu())
    assert "The label report failed (ArrowInvalid: offset overflow)" in warnings.text


def test_columns_that_could_overflow_get_64_bit_offsets(monkeypatch):
    """One 1 MiB row, repeated without copying, is a column of over 2 GiB."""
    row = Dataset.from_dict({"text": ["x" * 2**20], "label": [0]}).data.table
    table_over_2_gib = pa.concat_tables([row] * 2100)
    column = arrow.read_stored_table(Dataset(table_over_2_gib, fingerprint="large"), ["text"])["text"]
    assert column.type == pa.large_string() and len(column) == 2100

    part = create_text_dataset().map(
        lambda row: {"words": row["text"].split(), "file": {"bytes": row["text"].encode()}}
    )
    dataset = concatenate_datasets([part, part]).shuffle(seed=0)
    monkeypatch.setattr(arrow, "MAX_ARRAY_BYTES", 100)
    widened = arrow.read_stored_table(dataset, dataset.column_names)
    assert widened.to_pydict() == dataset[:]
    assert widened["words"].type == pa.large_list(pa.large_string())
    run_training("bert", data=dataset).save_model()
    assert LabelReport.load("out-report").rows["text"].tolist() == dataset["text"][:]


class CallAtStep(TrainerCallback):
    def __init__(self, step, function):
        self.step, self.function = step, function

    def on_step_begin(self, args, state, control, **kwargs):
        if state.global_step == self.step:
            self.function()


def train_until_interrupted(step, **settings):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_training(parts={"callbacks": [CallAtStep(step, interrupt)]}, **settings)


def test_resume_continues_the_latest_run_in_the_directory():
    settings = SAVE_EVERY_4_STEPS | {"learning_rate": 0.003}
    expected = get_weights(run_training(**settings | {"output_dir": "uninterrupted"}))
    run_training(**SAVE_EVERY_4_STEPS)
    train_until_interrupted(2, **settings)
    with pytest.raises(ValueError, match="from its latest run"):
        build_trainer(**settings).train(resume_from_checkpoint=True)
    train_until_interrupted(9, **settings)
    assert Path("out/checkpoint-18/model.safetensors").exists()
    resumed = build_trainer(**settings)
    resumed.train(resume_from_checkpoint=True)
    assert torch.equal(get_weights(resumed), expected)


def test_a_second_run_on_the_same_directory_is_refused():
    second = build_trainer(**SAVE_EVERY_4_STEPS)

    def start_second_run():
        with ThreadPoolExecutor() as pool, pytest.raises(OSError, match=r"Another run is writing to out.*output_dir"):
            pool.submit(second.train).result()

    first = run_training(parts={"callbacks": [CallAtStep(5, start_second_run)]}, **SAVE_EVERY_4_STEPS)
    assert (first.state.global_step, second.state.global_step) == (18, 0)
    assert not list(Path("out").rglob("_earlier_run")) and not list(Path("out").glob("*.lock"))
    with lock_output_directory(Path("out")):
        assert second.train().global_step == 18


def test_concurrent_saves_do_not_mix_their_files():
    def save_second_model():
        with replace_model(Path("out"), True, 0) as staging_directory:
            create_model("fnn").save_pretrained(staging_directory)

    with ThreadPoolExecutor() as pool:
        with replace_model(Path("out"), True, 0) as staging_directory:
            second_save = pool.submit(save_second_model)
            assert not wait([second_save], timeout=0.3).done
            create_model("bert").save_pretrained(staging_directory)
        second_save.result()
    assert sorted(os.listdir("out")) == ["config.json", "model.safetensors"]
    assert (
        AutoModelForSequenceClassification.from_pretrained("out").config.model_type
        == create_model("fnn").config.model_type
    )


def test_an_unwritable_directory_is_refused_before_the_first_step():
    trainer = build_trainer(**SAVE_EVERY_4_STEPS)
    Path("out").rmdir()
    Path("out").touch()
    with pytest.raises(OSError, match=r"Cannot write to out.*output_dir"):
        trainer.train()
    assert trainer.state.global_step == 0


def test_the_write_probe_does_not_retry_on_windows(monkeypatch):
    """There `tempfile` takes `PermissionError` for a name collision, and retries (cpython#66305)."""
    attempts = []

    def deny_access(*args, **kwargs):
        attempts.append(args)
        raise PermissionError(errno.EACCES, "Permission denied")

    windows_os = type(os)("os")
    vars(windows_os).update(vars(os), name="nt", open=deny_access)
    monkeypatch.setattr(tempfile, "_os", windows_os)
    monkeypatch.setattr(tempfile, "_O_TMPFILE_WORKS", False)
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"Cannot write to model \(Permission denied"):
        patch.setattr(Path, "open", deny_access)
        check_writable(Path("model"), "output_dir")
    assert len(attempts) == 1
