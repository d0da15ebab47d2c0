import errno
import json
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transformers import Trainer

from hf_robusttrainer import LabelReport
from hf_robusttrainer.arguments import METHODS
from hf_robusttrainer.files import STATE_FILE
from hf_robusttrainer.saving import state_file

from .support import (
    build_trainer,
    create_table_dataset,
    get_flagged_rows,
    get_mislabelled_rows,
    get_weights,
    run_training,
)

SAVE_EVERY_4_STEPS = {"save_strategy": "steps", "save_steps": 4}


def test_a_truncated_checkpoint_is_skipped():
    expected = get_weights(run_training(**SAVE_EVERY_4_STEPS))
    Path("out/checkpoint-18/trainer_state.json").write_text('{"best_')
    Path("out/checkpoint-16/trainer_state.json").unlink()
    for step in (16, 18):
        Path(f"out/checkpoint-{step}/model.safetensors").write_bytes(b"truncated")
    resumed = build_trainer(**SAVE_EVERY_4_STEPS)
    resumed.train(resume_from_checkpoint=True)
    assert torch.equal(get_weights(resumed), expected)


def test_a_checkpoint_with_a_damaged_state_file_is_skipped():
    expected = get_weights(run_training(**SAVE_EVERY_4_STEPS))
    Path("out/checkpoint-18", STATE_FILE).write_bytes(b"truncated")
    resumed = build_trainer(**SAVE_EVERY_4_STEPS)
    resumed.train(resume_from_checkpoint=True)
    assert torch.equal(get_weights(resumed), expected)


def test_resuming_from_the_last_step_within_an_epoch_takes_no_further_step():
    expected, resumed = (
        get_weights(run_training(max_steps=8, **SAVE_EVERY_4_STEPS)),
        build_trainer(max_steps=8, **SAVE_EVERY_4_STEPS),
    )
    resumed.train(resume_from_checkpoint=True)
    assert resumed.state.global_step == 8 and torch.equal(get_weights(resumed), expected)


def test_a_full_disk_leaves_the_last_complete_checkpoint(monkeypatch):
    expected, settings = (
        get_weights(run_training(**SAVE_EVERY_4_STEPS | {"output_dir": "uninterrupted"})),
        SAVE_EVERY_4_STEPS | {"save_total_limit": 1},
    )

    def raise_disk_full(tensors, path, metadata):
        save_file(tensors, path, metadata)
        if "checkpoint-12" in str(path):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(state_file, "save_file", raise_disk_full)
        run_training(**settings)
    assert not list(Path("out/checkpoint-12").iterdir())
    resumed = build_trainer(**settings)
    resumed.train(resume_from_checkpoint=True)
    assert torch.equal(get_weights(resumed), expected)


def test_a_failed_save_leaves_the_earlier_report(monkeypatch):
    report = run_training().label_report()
    report.save("saved")

    def write_partial_file(table, path, **options):
        path.write_bytes(b"PAR1")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("pyarrow.parquet.write_table", write_partial_file)
    with pytest.raises(OSError, match="No space"):
        report.save("saved")
    assert LabelReport.load("saved").to_pandas().equals(report.to_pandas())


def test_resuming_with_other_data_or_another_method_is_refused():
    run_training(**SAVE_EVERY_4_STEPS)
    other_inputs = create_table_dataset().map(lambda row: {"features": row["features"][::-1]})
    for dataset in (
        create_table_dataset(seed=1),
        create_table_dataset().shuffle(seed=0),
        create_table_dataset().select(range(95)),
        other_inputs,
    ):
        with pytest.raises(ValueError, match="written for other training data"):
            build_trainer(data=dataset).train(resume_from_checkpoint="out/checkpoint-8")
    with pytest.raises(ValueError, match="method='auto'"):
        build_trainer(method="paper").train(resume_from_checkpoint="out/checkpoint-8")


@pytest.mark.parametrize("method", METHODS)
def test_checkpoints_are_compatible_with_plain_trainer(method):
    run_training("fnn", Trainer, **SAVE_EVERY_4_STEPS)
    ours = build_trainer(method=method, **SAVE_EVERY_4_STEPS | {"output_dir": "ours"})
    ours.train(resume_from_checkpoint="out/checkpoint-8")
    assert ours.state.global_step == 18 and get_flagged_rows(ours) >= get_mislabelled_rows(create_table_dataset())
    assert build_trainer("fnn", Trainer).train(resume_from_checkpoint="ours/checkpoint-12").global_step == 18


def test_a_newer_format_is_refused():
    run_training(**SAVE_EVERY_4_STEPS)
    path = Path("out/checkpoint-8", STATE_FILE)
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["header"])
    tensors = {name: value.clone() for name, value in load_file(path).items()}
    save_file(tensors, path, {"header": json.dumps(header | {"format_version": 99})})
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        build_trainer().train(resume_from_checkpoint="out/checkpoint-8")
