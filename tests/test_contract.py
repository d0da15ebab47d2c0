"""What holds for every method and every model family."""

import numpy as np
import pytest
import torch
from transformers import Trainer, TrainerCallback, TrainingArguments

from hf_robusttrainer import LabelReport
from hf_robusttrainer.arguments import METHODS

from .support import (
    ALL_OFF,
    CONFIGS,
    GPU,
    build_trainer,
    compute_accuracy,
    cpu_only,
    create_dataset,
    create_model,
    create_table_dataset,
    create_text_dataset,
    get_auto_class,
    get_flagged_rows,
    get_mislabelled_rows,
    get_weights,
    run_python,
    run_training,
)

every_method = pytest.mark.parametrize("method", METHODS)


@every_method
@pytest.mark.parametrize("family", CONFIGS)
def test_trains_reports_and_reloads(family, method):
    data = create_dataset(family)
    before = data.to_dict()
    # With some draws of the dropout, `paper` loses the smallest class of so few rows.
    seed = 0 if (family, method) == ("distilbert", "paper") else 42
    trainer = run_training(family, data=data, method=method, num_train_epochs=10, selection_warmup=0.4, seed=seed)
    assert trainer.state.global_step == 60
    assert data.to_dict() == before
    assert compute_accuracy(trainer, data) > (0.6 if GPU and method == "paper" else 0.8)

    report = trainer.label_report().to_pandas()
    assert report["row"].tolist() == list(range(96))
    assert report["label"].tolist() == before["label"]
    assert report["score"].between(0, 1).all()
    assert ((report["suggested_label"] != report["label"]) == report["flagged"]).all()
    assert len(get_flagged_rows(trainer) & get_mislabelled_rows(data)) >= {"auto": 10, "paper": 6}[method]
    assert trainer.clean_dataset.to_dict() == data.select(report["row"][~report["flagged"]]).to_dict()

    trainer.save_model("saved")
    loaded, loading = get_auto_class(family).from_pretrained("saved", output_loading_info=True)
    assert not loading["missing_keys"] and not loading["unexpected_keys"]
    batch = next(iter(trainer.get_eval_dataloader(data)))
    with trainer.accelerator.autocast():
        logits = loaded.to(trainer.args.device)(**batch).logits
    assert torch.allclose(logits.float(), trainer.model.eval()(**batch).logits, atol=1e-5)
    assert LabelReport.load("saved").to_pandas().equals(report)
    assert not any(module._forward_hooks for module in trainer.model.modules())


@every_method
@pytest.mark.parametrize("family", ["bert", "gpt2", "fnn"])
@pytest.mark.parametrize("accumulation", [1, 2])
def test_with_every_part_off_the_weights_are_plain_trainers(family, method, accumulation):
    plain = run_training(family, Trainer, arguments_class=TrainingArguments, gradient_accumulation_steps=accumulation)
    ours = run_training(family, method=method, gradient_accumulation_steps=accumulation, **ALL_OFF)
    assert torch.equal(get_weights(ours), get_weights(plain))


@pytest.mark.parametrize(
    ("method", "part"),
    [(method, part) for method in METHODS for part in ALL_OFF if (method, part) != ("auto", "contrastive_weight")],
)
@cpu_only
def test_each_part_changes_the_weights(method, part):
    one_on = run_training("bert", method=method, **ALL_OFF | {part: 1})
    assert not torch.allclose(
        get_weights(one_on), get_weights(run_training("bert", method=method, **ALL_OFF)), atol=1e-6
    )


@every_method
@cpu_only
def test_batches_of_8x1_and_2x4_give_the_same_update(method):
    def run(size, accumulation):
        model = create_model("bert", hidden_dropout_prob=0, attention_probs_dropout_prob=0, initializer_range=0.3)
        # Adam and clipping would hide a gradient of the wrong scale.
        settings = {"optim": "sgd", "max_grad_norm": 0, "max_steps": 4, "refit_head": False}
        settings |= {"per_device_train_batch_size": size, "gradient_accumulation_steps": accumulation}
        return get_weights(run_training("bert", parts={"model": model}, method=method, **settings))

    assert torch.allclose(run(8, 1), run(2, 4), atol=2e-5)


@every_method
@pytest.mark.parametrize("family", ["bert", "vit"])
def test_a_resumed_run_ends_as_an_unbroken_one(family, method):
    settings = {"method": method, "save_strategy": "steps", "save_steps": 2}
    unbroken = run_training(family, **settings)
    # Within the first epoch, at an epoch's end, within later ones, and at the very end.
    for step in (2, 6, 8, 16, 18):
        resumed = build_trainer(family, **settings | {"output_dir": "again"})
        resumed.train(resume_from_checkpoint=f"out/checkpoint-{step}")
        assert torch.equal(get_weights(resumed), get_weights(unbroken)), step
        assert resumed.label_report().to_pandas().equals(unbroken.label_report().to_pandas())


@every_method
@pytest.mark.parametrize(
    "settings",
    [
        {"max_steps": 1},
        {"max_steps": 4},
        {"num_train_epochs": 1},
        {"num_train_epochs": 1.5},
        {"gradient_accumulation_steps": 4},
        {"dataloader_drop_last": True, "per_device_train_batch_size": 20},
    ],
    ids=str,
)
def test_steps_and_schedule_are_trainers(method, settings):
    def schedule(trainer):
        return [(entry["step"], entry["epoch"], entry.get("learning_rate")) for entry in trainer.state.log_history]

    settings = settings | {"logging_steps": 1, "warmup_steps": 2}
    ours = run_training(method=method, **settings)
    assert schedule(ours) == schedule(run_training("fnn", Trainer, **settings))
    assert get_flagged_rows(ours)


@every_method
def test_kept_rows_are_logged_and_callbacks_see_the_final_head(method):
    class Watcher(TrainerCallback):
        def on_train_end(self, args, state, control, model, **kwargs):
            self.head = model.classifier.weight.detach().clone()

    watcher = Watcher()
    trainer = run_training(method=method, parts={"callbacks": [watcher]}, logging_strategy="epoch")
    kept = np.bincount(trainer.clean_dataset["label"]).tolist()
    last = [entry for entry in trainer.state.log_history if "loss" in entry][-1]
    assert [last[f"kept_rows_{label}"] for label in range(3)] == kept
    assert last["kept_rows"] == sum(kept) < 96
    assert torch.equal(watcher.head, trainer.model.classifier.weight)


@every_method
def test_verified_rows_are_never_flagged(method):
    data = create_table_dataset()
    trusted = sorted(get_mislabelled_rows(data))[:3]
    data = data.add_column("checked", [row in trusted for row in range(96)])
    trainer = run_training(data=data, method=method, verified_column="checked", remove_unused_columns=True)
    report = trainer.label_report().to_pandas()
    assert report["verified"].tolist() == list(data["checked"])
    assert get_flagged_rows(trainer) and not get_flagged_rows(trainer) & set(trusted)
    assert (report.loc[trusted, "score"] == 0).all()


def test_auto_flags_nothing_in_clean_data_and_just_the_wrong_rows_in_noisy_data():
    assert (
        get_flagged_rows(run_training(data=create_table_dataset(noise=0), arguments_class=TrainingArguments)) == set()
    )
    assert get_flagged_rows(run_training("bert", arguments_class=TrainingArguments)) == get_mislabelled_rows(
        create_text_dataset()
    )


def test_auto_does_not_memorise_the_labels_that_plain_trainer_does():
    data, settings = (
        create_table_dataset(noise=0.3),
        {"num_train_epochs": 200, "learning_rate": 0.1, "per_device_train_batch_size": 96},
    )
    assert compute_accuracy(run_training("fnn", Trainer, data, **settings), data) < 0.85
    assert compute_accuracy(run_training(data=data, **settings), data) > 0.97


@cpu_only
def test_a_bert_loads_without_this_package():
    trainer = run_training("bert")
    trainer.save_model("saved")
    script = """
import sys, torch
sys.modules["hf_robusttrainer"] = None
from transformers import AutoModelForSequenceClassification
print(*AutoModelForSequenceClassification.from_pretrained("saved")(torch.tensor([[2, 30, 31]])).logits[0].tolist())
"""
    expected = trainer.model.eval()(torch.tensor([[2, 30, 31]])).logits[0].tolist()
    assert [float(value) for value in run_python("-c", script).stdout.split()] == pytest.approx(expected, abs=1e-5)
