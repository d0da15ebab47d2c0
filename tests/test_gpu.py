"""Tests that need a GPU. Set `TEST_GPU` to run them."""

import traceback
import warnings
from collections import Counter

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model, prepare_model_for_kbit_training
from transformers import (
    AutoModelForSequenceClassification,
    BitsAndBytesConfig,
    TrainerCallback,
    default_data_collator,
)

from hf_robusttrainer.arguments import METHODS

from .support import (
    GPU,
    build_trainer,
    compute_accuracy,
    create_model,
    create_text_dataset,
    get_flagged_rows,
    get_mislabelled_rows,
    run_training,
)
from .task_support import TASK_TYPES, build_task_trainer

pytestmark = pytest.mark.skipif(not GPU, reason="TEST_GPU is not set")
every_method = pytest.mark.parametrize("method", METHODS)
# These call `Trainer` or the model, which synchronize themselves.
FORWARDING_FUNCTIONS = ("train", "run_step", "compute_loss")
LONG_RUN = {"num_train_epochs": 10, "selection_warmup": 0.4}


def assert_has_learned(trainer):
    assert compute_accuracy(trainer, create_text_dataset()) > {"auto": 0.8, "paper": 0.6}[trainer.args.method]
    assert len(get_flagged_rows(trainer) & get_mislabelled_rows(create_text_dataset())) >= 6


class SyncRecorder(TrainerCallback):
    """Records the package's source locations that synchronize between the start of a step and its optimizer step."""

    def __init__(self):
        self.locations, self.step_counts, self.count = set(), Counter(), 0

    def record_warning(self, message, *args, **kwargs):
        if "synchroniz" in str(message):
            self.count += 1
            frames = [line for line in traceback.extract_stack() if "/hf_robusttrainer/" in line.filename]
            self.locations |= {
                f"{line.filename}:{line.lineno}" for line in frames[-1:] if line.name not in FORWARDING_FUNCTIONS
            }

    def on_step_begin(self, *args, **kwargs):
        torch.cuda.set_sync_debug_mode("warn")

    def on_pre_optimizer_step(self, *args, **kwargs):
        # A deliberate synchronization shows that they are detected.
        torch.ones(1, device="cuda").item()
        torch.cuda.set_sync_debug_mode("default")
        self.step_counts.update(self.locations)
        self.locations.clear()


@pytest.mark.parametrize("case", ["auto", "paper", "gpt2", *TASK_TYPES])
def test_steps_do_not_synchronize(case):
    family, method = ("gpt2", "auto") if case == "gpt2" else ("bert", case)
    trainer = build_task_trainer(case) if case in TASK_TYPES else build_trainer(family, method=method)
    torch.use_deterministic_algorithms(False)
    trainer.add_callback(recorder := SyncRecorder())
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = recorder.record_warning
        trainer.train()
    # Lazy initialization may synchronize once.
    recurring = [location for location, count in recorder.step_counts.items() if count > 1]
    assert recorder.count and not recurring


@every_method
@pytest.mark.parametrize("bits", [4, 8])
def test_quantized_model_learns_and_adapter_contains_head(bits, method):
    pytest.importorskip("bitsandbytes")
    create_model("llama", hidden_size=64, intermediate_size=128).save_pretrained("base")

    def load_quantized_model():
        config = BitsAndBytesConfig(**{f"load_in_{bits}bit": True})
        model = AutoModelForSequenceClassification.from_pretrained("base", quantization_config=config, device_map=0)
        return prepare_model_for_kbit_training(model)

    model = get_peft_model(load_quantized_model(), LoraConfig(task_type="SEQ_CLS", r=8, target_modules="all-linear"))
    trainer = run_training("llama", parts={"model": model}, method=method, optim="adamw_8bit", **LONG_RUN)
    assert_has_learned(trainer)
    trainer.save_model("adapter")
    loaded = PeftModel.from_pretrained(load_quantized_model(), "adapter")
    assert torch.equal(loaded.base_model.score.weight, model.base_model.score.weight)


@every_method
def test_weights_in_bf16(method):
    model = create_model("bert").to(torch.bfloat16)
    assert_has_learned(run_training("bert", parts={"model": model}, method=method, bf16=True, **LONG_RUN))


@pytest.mark.parametrize("parts", [{}, {"model_init": lambda: create_model("bert")}], ids=["model", "model_init"])
def test_model_left_on_cpu_by_trainer(parts):
    assert build_trainer("bert", parts=parts, bf16=True, bf16_full_eval=True).audit().rows["flagged"].any()
    assert_has_learned(run_training("bert", parts=parts, bf16=True, bf16_full_eval=True, **LONG_RUN))


def test_collator_returns_gpu_tensors():
    def collate(rows):
        return {name: values.cuda() for name, values in default_data_collator(rows).items()}

    dataset = create_text_dataset(padding=True)
    trainer = run_training("bert", data=dataset, parts={"data_collator": collate}, dataloader_pin_memory=False)
    assert get_flagged_rows(trainer) == get_mislabelled_rows(dataset)


def test_auto_find_batch_size_after_out_of_memory():
    def exhaust_memory(layer, inputs):
        if len(inputs[0]) > 20:
            torch.empty(2**44, device="cuda")

    trainer = build_trainer("bert", auto_find_batch_size=True, per_device_train_batch_size=32, **LONG_RUN)
    trainer.model.bert.pooler.register_forward_pre_hook(exhaust_memory)
    trainer.train()
    assert trainer.state.train_batch_size <= 20
    assert_has_learned(trainer)


@pytest.mark.parametrize("settings", [{"tf32": True}, {"torch_compile": True}, {"dataloader_num_workers": 2}], ids=str)
def test_performance_settings(settings, monkeypatch):
    monkeypatch.setattr(torch.backends, "fp32_precision", "none")
    assert_has_learned(run_training("bert", **LONG_RUN | settings))
