"""Run by `test_devices.py` in a separate process. It prints the name of each case that passes."""

import sys
from collections import Counter
from functools import partial

from accelerate import PartialState
from transformers import TrainerCallback, default_data_collator

from hf_robusttrainer import RobustTrainingArguments, apply_decisions
from hf_robusttrainer.training import validation
from hf_robusttrainer.training.batching import streams

from . import simulated_device
from .simulated_device import DEVICE, DeviceDispatchMode, DeviceFunctionMode, DeviceTensor
from .support import build_trainer, create_text_dataset, get_flagged_rows, get_tokenizer
from .task_support import TASK_TYPES, create_task_dataset, create_task_parts, get_true_answer

validation.MIN_VALIDATION_ROWS, streams.FIRST_ROWS = 2, 64


class DeviceArguments(RobustTrainingArguments):
    @property
    def device(self):
        _ = self._setup_devices
        return DEVICE


class StepRecorder(TrainerCallback):
    """Records the batch shapes, and the synchronizations between fetching a step's batches and its optimizer step."""

    def __init__(self, trainer):
        self.sync_locations_by_step, self.shapes = [], set()
        trainer.get_batch_samples = partial(self.fetch_batches, trainer.get_batch_samples)

    def fetch_batches(self, get_batch_samples, *args):
        sync_locations = simulated_device.sync_locations = []
        self.sync_locations_by_step.append(sync_locations)
        batches, item_count = get_batch_samples(*args)
        self.shapes |= {tuple(batch["input_ids"].shape) for batch in batches if "input_ids" in batch}
        simulated_device.sync_locations = sync_locations if batches else None
        return batches, item_count

    def on_optimizer_step(self, *args, **kwargs):
        simulated_device.sync_locations = None


def build_device_trainer(*args, **settings):
    defaults = {"use_cpu": False, "optim": "adamw_torch", "dataloader_pin_memory": False, "num_train_epochs": 2}
    trainer = build_trainer(
        *args, arguments_class=DeviceArguments, **defaults | {"per_device_train_batch_size": 32} | settings
    )
    trainer.accelerator.state.device = PartialState._shared_state["device"] = DEVICE
    return trainer


def train_without_synchronizing(trainer):
    recorder = StepRecorder(trainer)
    trainer.add_callback(recorder)
    trainer.train()
    assert all(isinstance(parameter, DeviceTensor) for parameter in trainer.model.parameters())
    step_counts = Counter(location for step in recorder.sync_locations_by_step for location in set(step))
    # Lazy initialization may synchronize once. trainer.py only forwards to `Trainer`, which synchronizes itself.
    recurring = [location for location, count in step_counts.items() if count > 1 and "/trainer.py" not in location]
    assert not recurring, recurring
    assert len(trainer.label_report().to_pandas())
    return recorder


def check_task_type(task_type):
    dataset = create_task_dataset(task_type, 64)
    trainer = build_device_trainer("bert", data=dataset, parts=create_task_parts(task_type))
    train_without_synchronizing(trainer)
    report = trainer.label_report()
    decisions = report.decide({row: get_true_answer(task_type, dataset, row) for row in report.to_check(25)["row"]})
    trainer = build_device_trainer("bert", data=apply_decisions(dataset, decisions), parts=create_task_parts(task_type))
    assert trainer.audit().noise_estimate()


def check_rounded_widths():
    sentences = [" ".join([["red", "blue"][index % 2]] * (1 + index)) for index in range(64)]
    dataset = create_text_dataset(64).map(lambda _, index: get_tokenizer()(sentences[index]), with_indices=True)
    trainer = build_device_trainer("bert", data=dataset, per_device_train_batch_size=8, num_train_epochs=1)
    input_shapes = []
    trainer.model.bert.encoder.register_forward_pre_hook(lambda _, inputs: input_shapes.append(inputs[0].shape))
    batch_shapes = train_without_synchronizing(trainer).shapes
    assert {width for _, width in batch_shapes} == {16, 32, 48, 64, 65}, batch_shapes
    assert max(batch_size for batch_size, _, _ in input_shapes) > 8, input_shapes
    assert max(batch_size * width for batch_size, width, _ in input_shapes) == 8 * 65, input_shapes


def check_model_on_cpu():
    trainer = build_device_trainer()
    trainer.model.cpu()
    trainer.audit()
    assert get_flagged_rows(trainer)


def check_collator_on_device():
    def collate(examples):
        return {name: values.to(DEVICE) for name, values in default_data_collator(examples).items()}

    trainer = build_device_trainer("bert", data=create_text_dataset(padding=True), parts={"data_collator": collate})
    trainer.train()
    assert get_flagged_rows(trainer)


def check_training(*args, **settings):
    train_without_synchronizing(build_device_trainer(*args, **settings))


CASES = {
    "bert": lambda: check_training("bert", data=create_text_dataset(64)),
    "decoder": lambda: check_training("gpt2", data=create_text_dataset(64)),
    "paper": lambda: check_training(method="paper"),
    "stream": lambda: check_training("bert", data=create_text_dataset(128).to_iterable_dataset(), max_steps=4),
    **{task_type: partial(check_task_type, task_type) for task_type in TASK_TYPES if task_type != "one_logit"},
    "rounded_widths": check_rounded_widths,
    "model_on_cpu": check_model_on_cpu,
    "collator_on_device": check_collator_on_device,
}

if __name__ == "__main__":
    with DeviceFunctionMode(), DeviceDispatchMode():
        for name in sys.argv[1:] or CASES:
            CASES[name]()
            print("passed:", name, flush=True)
