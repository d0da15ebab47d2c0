"""Run by `test_processes.py` on two ranks: FSDP2 must give the results of DDP."""

import torch
from transformers import AutoModelForSequenceClassification, set_seed
from transformers.distributed import DistributedConfig

from hf_robusttrainer.arguments import METHODS
from hf_robusttrainer.training import validation
from hf_robusttrainer.training.sharding import is_sharded, read_tensor

from .support import build_trainer, create_model, create_text_dataset, get_flagged_rows, get_mislabelled_rows

validation.MIN_VALIDATION_ROWS = 2
load_model = AutoModelForSequenceClassification.from_pretrained


def create_trainer(is_fsdp, source="base", row_count=161, **settings):
    set_seed(0)
    model = load_model(source, distributed_config=DistributedConfig(fsdp_size=2)) if is_fsdp else load_model(source)
    defaults = {
        "optim": "sgd",
        "per_device_train_batch_size": 16,
        "num_train_epochs": 5,
        "output_dir": f"out-{is_fsdp}",
    }
    trainer = build_trainer("bert", data=create_text_dataset(row_count), parts={"model": model}, **defaults | settings)
    assert is_sharded(trainer.model) == is_fsdp
    return trainer


def get_results(trainer):
    weights = torch.cat([read_tensor(value, "cpu").flatten() for value in trainer.model.parameters()])
    return weights, torch.tensor(trainer.label_report().to_pandas()["score"])


def train(*args, **settings):
    trainer = create_trainer(*args, **settings)
    trainer.train()
    return trainer


accelerator = build_trainer().accelerator
base_model = create_model("bert", hidden_dropout_prob=0, attention_probs_dropout_prob=0, initializer_range=0.3)
base_model.save_pretrained("base")
accelerator.wait_for_everyone()

for method in METHODS:
    # `Trainer` cannot save the optimizer of a model that was sharded at load time.
    settings = {"method": method, "save_strategy": "steps", "save_steps": 20, "save_only_model": True}
    expected, sharded = get_results(train(False, **settings)), train(True, **settings)
    torch.testing.assert_close(get_results(sharded), expected, atol=5e-3, rtol=0)

sharded = train(True, row_count=17, num_train_epochs=1)
sharded.save_model("saved")
accelerator.wait_for_everyone()
saved_weights = torch.cat([value.flatten() for value in load_model("saved").parameters()])
assert torch.equal(saved_weights, get_results(sharded)[0])

# The saved model has seen these rows, so its base model's weights take its place for the pass.
for source in ("base", "saved"):
    auditor = create_trainer(True, source)
    auditor.audit()
    assert get_flagged_rows(auditor) == get_mislabelled_rows(create_text_dataset(161))
print("FSDP2 passed")
