"""Behavior on accelerators that can be tested on a CPU."""

import pytest
import torch

from hf_robusttrainer.tasks.single_label.task import SingleLabelTask
from hf_robusttrainer.training.batching.padding import round_width

from .support import build_trainer, create_model, create_table_dataset, run_python, run_training


def test_tensors_stay_on_simulated_device_and_steps_do_not_synchronize():
    assert run_python("-m", "tests.simulated_device_cases").stdout.count("passed:") == 11


def test_rounded_widths_are_few_and_cover_all_lengths():
    widths = [round_width(length, max_width=500) for length in range(1, 501)]
    assert len({*widths}) == 10 and all(length <= width <= 500 for length, width in enumerate(widths, 1))


@pytest.mark.parametrize(("mask", "last_position"), [([1, 1, 1, 0], 2), ([0, 1, 1, 1], 3)])
def test_decoder_with_tied_logits_selects_last_token(mask, last_position):
    positions, output = torch.arange(4.0).view(1, 4, 1), torch.ones(1, 4, 2, dtype=torch.bfloat16)
    assert (
        SingleLabelTask().select_rows(positions, output, output[:, last_position], torch.tensor([mask])).item()
        == last_position
    )


def test_fnn_runs_as_data_parallel_replica():
    model = create_model("fnn").eval()
    features = torch.tensor(create_table_dataset(4)["features"][:])
    expected = model(features).logits
    # A `DataParallel` replica holds its parameters as plain attributes.
    for module in model.modules():
        vars(module).update(module._parameters)
        module._parameters = {}
    assert torch.equal(model(features).logits, expected)


def test_contrastive_gradient_is_scaled_in_fp32():
    class Scaler:
        def scale(self, gradient):
            scaled_dtypes.append(gradient.dtype)
            return gradient

    scaled_dtypes, trainer = [], build_trainer(method="paper", bf16=True, selection_warmup=0, max_steps=1)
    # The scaler exists only within the step, so that the optimizer is prepared without it.
    trainer.model.classifier.register_forward_pre_hook(
        lambda layer, _: setattr(trainer.accelerator, "scaler", Scaler() if layer.training else None)
    )
    trainer.model.classifier.weight.register_hook(lambda _: setattr(trainer.accelerator, "scaler", None))
    trainer.accelerator.backward = torch.Tensor.backward
    trainer.train()
    assert scaled_dtypes == [torch.float32]


def test_mlflow_file_store_accepts_metric_names(monkeypatch, tmp_path):
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    model = create_model("fnn", id2label={0: "..", 1: "a/b", 2: "größe?"})
    trainer = run_training(parts={"model": model}, report_to="mlflow", logging_steps=6)
    mlflow.flush_async_logging()
    metrics = mlflow.last_active_run().data.metrics
    assert metrics["kept_rows"] == len(trainer.clean_dataset) == sum(v for k, v in metrics.items() if "kept_rows_" in k)
