"""Run by `test_processes.py` on two ranks. It ends with an error on one of them."""

import sys

import torch

from hf_robusttrainer.arguments import METHODS
from hf_robusttrainer.training.batching import streams

from .support import (
    build_trainer,
    create_model,
    create_table_dataset,
    create_text_dataset,
    get_flagged_rows,
    get_mislabelled_rows,
    get_weights,
    run_training,
)
from .task_support import TASK_TYPES, build_task_trainer, create_task_dataset

for method in METHODS:
    for name, data in {"odd": create_text_dataset(91), "tiny": create_text_dataset().select([0])}.items():
        settings = {"gradient_accumulation_steps": 2, "per_device_train_batch_size": 4}
        trainer = run_training(
            "bert", data=data, parts={"model": create_model("bert", initializer_range=0.3)}, method=method, **settings
        )
        assert trainer.accelerator.num_processes == 2
        outcome = (get_weights(trainer), torch.tensor(trainer.label_report().to_pandas()["score"]))
        torch.save(outcome, f"{method}-{name}-{trainer.args.process_index}.pt")

    settings = {"optim": "sgd", "per_device_train_batch_size": 8, "method": method}
    torch.save(
        get_weights(run_training(parts={"model": create_model("fnn", dropout=0)}, **settings)), f"{method}-sgd.pt"
    )

# The ranks get unequal numbers of batches in the feature passes.
for size in (2, 9, 16, 17, 33, 49, 50, 65):
    assert run_training(
        data=create_table_dataset(size), per_device_train_batch_size=8, num_train_epochs=1
    ).state.global_step == -(-size // 16)

streams.FIRST_ROWS = 32
trainers = {
    task_type: build_task_trainer(task_type, create_task_dataset(task_type, 75), num_train_epochs=2)
    for task_type in TASK_TYPES
}
trainers["stream"] = build_trainer(data=create_table_dataset(192).to_iterable_dataset(), max_steps=6)
for name, trainer in trainers.items():
    trainer.train()
    outcome = (get_weights(trainer), torch.tensor(trainer.label_report().to_pandas("label")["score"]))
    torch.save(outcome, f"auto-{name}-{trainer.args.process_index}.pt")

trainer, rows_read = build_trainer(), []
# As in a script that sets no seed.
trainer.model.layers[0].weight.data += trainer.args.process_index * torch.randn(32, 6)
trainer.model.register_forward_pre_hook(lambda _, __, inputs: rows_read.extend(inputs["features"]), with_kwargs=True)
trainer.audit()
assert len(rows_read) == 2 + 96 // 2 and get_flagged_rows(trainer) == get_mislabelled_rows(create_table_dataset())
assert torch.equal(get_weights(trainer), get_weights(build_trainer()))


def fail_on_one_rank(model, inputs):
    if trainer.args.process_index == 1 and trainer.state.global_step == 3 and not model.training:
        raise OSError("a planned failure during a selection")


trainer = build_trainer(method="paper")
trainer.model.register_forward_pre_hook(fail_on_one_rank)
trainer.train()
sys.exit("the planned failure did not happen")
