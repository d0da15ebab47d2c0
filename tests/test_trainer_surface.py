"""Trainer's arguments and the usual subclasses. Each test checks a result, not only that the run ends."""

import inspect

import numpy as np
import pytest
import torch
from datasets import Dataset, Image
from peft import LoraConfig, PeftModel, get_peft_model
from PIL import Image as PillowImage
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, WeightedRandomSampler
from transformers import EarlyStoppingCallback, HfArgumentParser, Trainer, TrainerCallback

from hf_robusttrainer import RobustTrainer, RobustTrainingArguments
from hf_robusttrainer.arguments import METHODS
from hf_robusttrainer.metrics import compute_metrics

from .support import (
    build_trainer,
    compute_accuracy,
    cpu_only,
    create_image_dataset,
    create_model,
    create_table_dataset,
    create_text_dataset,
    get_flagged_rows,
    get_mislabelled_rows,
    get_tokenizer,
    get_weights,
    run_training,
)

every_method = pytest.mark.parametrize("method", METHODS)


def test_the_signature_is_trainers_and_the_options_are_flags():
    assert inspect.signature(RobustTrainer.__init__) == inspect.signature(Trainer.__init__)
    flags = ["--method", "paper", "--no_refit_head", "--hub_token", "secret"]
    (args,) = HfArgumentParser(RobustTrainingArguments).parse_args_into_dataclasses(flags)
    assert (args.method, args.refit_head, args.hub_token) == ("paper", False, "secret")


@every_method
def test_model_init_and_a_second_train_start_afresh(method):
    trainer = run_training(parts={"model_init": lambda: create_model("fnn")}, method=method)
    first, report = get_weights(trainer), trainer.label_report().to_pandas()
    trainer.train()
    assert torch.equal(get_weights(trainer), first) and trainer.label_report().to_pandas().equals(report)


def test_a_second_train_continues_the_same_model():
    trainer = run_training()
    first = get_weights(trainer)
    trainer.train()
    assert not torch.equal(get_weights(trainer), first) and get_flagged_rows(trainer) == get_mislabelled_rows(
        create_table_dataset()
    )


def test_hyperparameter_search_can_vary_our_options():
    import optuna

    parts = {"model_init": lambda: create_model("fnn"), "eval_dataset": create_table_dataset(noise=0, seed=1)}
    best = build_trainer(data=create_table_dataset(noise=0.3), parts=parts, num_train_epochs=8).hyperparameter_search(
        lambda trial: {"select_clean": trial.suggest_categorical("select_clean", [False, True])},
        n_trials=2,
        backend="optuna",
        sampler=optuna.samplers.GridSampler({"select_clean": [False, True]}),
    )
    assert best.hyperparameters == {"select_clean": True}


def test_auto_find_batch_size_starts_over():
    def run_out_of_memory(model, _, inputs):
        if model.training and len(inputs["features"]) > 12:
            raise RuntimeError("CUDA out of memory.")

    trainer = build_trainer(auto_find_batch_size=True)
    trainer.model.register_forward_pre_hook(run_out_of_memory, with_kwargs=True)
    trainer.train()
    assert trainer.state.train_batch_size <= 12 and get_flagged_rows(trainer) == get_mislabelled_rows(
        create_table_dataset()
    )
    assert len(trainer.label_report().history) == 4


@every_method
def test_a_users_optimizer_and_scheduler_are_used_as_they_are(method):
    model = create_model("fnn")
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, [lambda step: 0.9**step])
    trainer = run_training(parts={"model": model, "optimizers": (optimizer, scheduler)}, method=method)
    assert optimizer.param_groups[0]["lr"] == pytest.approx(0.02 * 0.9**18)
    assert len(optimizer.param_groups[0]["params"]) == 4 and compute_accuracy(trainer, create_table_dataset()) > 0.8


class CustomLossTrainer(RobustTrainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels = inputs.pop("labels")
        outputs = model(**inputs)
        loss = cross_entropy(outputs.logits, labels)
        return (loss, outputs) if return_outputs else loss


class CustomStepTrainer(RobustTrainer):
    def training_step(self, model, inputs, num_items_in_batch=None):
        loss = model.train()(**inputs).loss
        self.accelerator.backward(loss)
        return loss.detach()


class TwoPasses(RobustTrainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        return (model(**inputs).loss + model(**inputs).loss) / 2


def summed_loss(outputs, labels, num_items_in_batch):
    return cross_entropy(outputs.logits, labels, reduction="sum") / num_items_in_batch


@every_method
@pytest.mark.parametrize("way", [CustomStepTrainer, TwoPasses, summed_loss])
def test_every_kind_of_custom_loss_is_reweighted_alike(way, method):
    def run(trainer_class=RobustTrainer, **parts):
        parts["model"] = create_model("fnn", dropout=0)
        # What a training step of one's own does cannot be told beforehand, so by default it gets no stage 2.
        settings = {"optim": "sgd", "contrastive_weight": 0, "refit_head": way is not CustomStepTrainer}
        return get_weights(run_training("fnn", trainer_class, parts=parts, method=method, **settings))

    assert torch.allclose(
        run(way) if isinstance(way, type) else run(compute_loss_func=way), run(CustomLossTrainer), atol=1e-3
    )


def test_a_step_that_bypasses_the_hooks_is_refused():
    class Bypass(CustomStepTrainer):
        def training_step(self, model, inputs, num_items_in_batch=None):
            return model.forward(**inputs).loss.detach()

    with pytest.raises(ValueError, match="bypassed the model's hooks"):
        run_training("fnn", Bypass)


def test_a_subclass_gets_the_collators_own_kind_of_batch():
    class ByAttribute(RobustTrainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            return model(inputs.input_ids, inputs.attention_mask, labels=inputs.labels).loss

    assert torch.allclose(
        get_weights(run_training("bert", ByAttribute)), get_weights(run_training("bert", CustomLossTrainer)), atol=1e-5
    )


def test_label_smoothing_softens_the_model():
    def confidence(**settings):
        logits = (
            run_training(num_train_epochs=10, refit_head=False, **settings).predict(create_table_dataset()).predictions
        )
        return torch.tensor(logits).softmax(1).amax(1).mean()

    assert confidence(label_smoothing_factor=0.3) < 0.85 < confidence()


class CustomLoaderTrainer(RobustTrainer):
    def get_train_dataloader(self):
        data = self.train_dataset.remove_columns("truth")
        sampler = WeightedRandomSampler([1.0] * 48 + [0.0] * 48, 64)
        return DataLoader(data, batch_size=16, sampler=sampler, collate_fn=self.data_collator)


class CustomSamplerTrainer(RobustTrainer):
    def _get_train_sampler(self, train_dataset=None):
        return WeightedRandomSampler([1.0] * 48 + [0.0] * 48, 64)


@every_method
@pytest.mark.parametrize("trainer_class", [CustomLoaderTrainer, CustomSamplerTrainer])
@cpu_only
def test_a_users_sampler_decides_which_rows_are_drawn(trainer_class, method):
    trainer, drawn = build_trainer("fnn", trainer_class, method=method), set()
    trainer.model.register_forward_pre_hook(
        lambda model, _, inputs: drawn.update(inputs["features"][:, 0].tolist()) if model.training else None,
        with_kwargs=True,
    )
    trainer.train()
    assert trainer.state.global_step == 12
    assert drawn and drawn <= {row[0] for row in create_table_dataset()["features"][:48]}
    assert get_flagged_rows(trainer) >= get_mislabelled_rows(create_table_dataset())
    assert set(next(iter(trainer.get_train_dataloader()))) == {"features", "labels"}


@every_method
def test_workers_do_not_change_the_result(method):
    workers = {"dataloader_num_workers": 1, "dataloader_persistent_workers": True}

    def run(**settings):
        return get_weights(
            run_training(parts={"model": create_model("fnn", dropout=0)}, method=method, fast_batches=False, **settings)
        )

    assert torch.equal(run(**workers), run())


@every_method
def test_evaluation_sets_are_left_as_they_are(method):
    seen = []
    parts = {"eval_dataset": {"a": create_table_dataset(seed=1), "b": create_table_dataset(40, seed=2)}}
    parts["compute_metrics"] = lambda found: seen.append(found.label_ids.tolist()) or compute_metrics(found)
    trainer = run_training(parts=parts, method=method, eval_strategy="epoch")
    assert seen == [list(data["label"]) for data in parts["eval_dataset"].values()] * 3
    assert 0.6 < trainer.evaluate()["eval_b_mcc"] < 1


@every_method
@pytest.mark.parametrize("family", ["bert", "vit"])
def test_the_best_model_is_kept_through_stage_two(family, method):
    scores = iter([0.2, 0.9, 0.5, 0.4, 0.9])
    parts = {"compute_metrics": lambda _: {"made_up": next(scores)}, "callbacks": [EarlyStoppingCallback(2)]}
    parts["eval_dataset"] = create_image_dataset(8) if family == "vit" else create_text_dataset(8)
    settings = {"eval_strategy": "epoch", "save_strategy": "epoch", "metric_for_best_model": "made_up"}
    trainer = run_training(
        family, parts=parts, method=method, num_train_epochs=9, load_best_model_at_end=True, **settings
    )
    best = load_file("out/checkpoint-12/model.safetensors")
    changed = {name for name, value in trainer.model.state_dict().items() if not torch.equal(value.cpu(), best[name])}
    assert trainer.state.global_step == 24
    assert changed == {"classifier.weight", "classifier.bias"}


def test_a_run_stopped_in_its_warm_up_still_reports():
    class Stop(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            control.should_training_stop = True

    trainer = run_training(method="paper", parts={"callbacks": [Stop()]})
    assert (
        trainer.state.global_step == 1
        and len(get_flagged_rows(trainer) & get_mislabelled_rows(create_table_dataset())) >= 9
    )


@every_method
@pytest.mark.parametrize("family", ["bert", "llama"])
def test_the_refitted_head_is_in_a_lora_adapter(family, method):
    model = get_peft_model(create_model(family), LoraConfig(task_type="SEQ_CLS", r=2))
    trainer = run_training(family, parts={"model": model}, method=method)
    trainer.save_model("adapter")
    loaded = PeftModel.from_pretrained(create_model(family), "adapter").to(trainer.args.device)
    unrefitted = get_peft_model(create_model(family), LoraConfig(task_type="SEQ_CLS", r=2))
    run_training(family, parts={"model": unrefitted}, method=method, refit_head=False)
    batch = next(iter(trainer.get_eval_dataloader(create_text_dataset())))
    with trainer.accelerator.autocast():
        saved, own, other = (each.eval()(**batch).logits.float() for each in (loaded, model, unrefitted))
    assert torch.allclose(saved, own, atol=1e-6) and not torch.allclose(saved, other, atol=1e-6)


@every_method
def test_a_frozen_encoder_stays_frozen(method):
    model = create_model("fnn")
    model.layers.requires_grad_(False)
    trainer = run_training(parts={"model": model}, method=method, num_train_epochs=10)
    assert torch.equal(model.layers[0].weight.cpu(), create_model("fnn").layers[0].weight)
    assert compute_accuracy(trainer, create_table_dataset()) > 0.9


@every_method
def test_gradient_checkpointing_gives_the_same_weights(method):
    known = RobustTrainingArguments.__dataclass_fields__
    name = "activation_checkpointing" if "activation_checkpointing" in known else "gradient_checkpointing"
    checkpointed = get_weights(run_training("bert", method=method, **{name: True}))
    assert torch.allclose(checkpointed, get_weights(run_training("bert", method=method)), atol=1e-3)


@every_method
@cpu_only
def test_a_compiled_model_gives_the_same_weights(method, monkeypatch):
    # TrainingArguments leaves these behind for Accelerate.
    monkeypatch.setenv("ACCELERATE_DYNAMO_BACKEND", "no")
    monkeypatch.setenv("ACCELERATE_DYNAMO_MODE", "default")
    # With a constant rate, both runs read the features of stage 2 again. A compiled model never caches them.
    expected = get_weights(run_training(method=method, lr_scheduler_type="constant"))
    compiled = run_training(
        method=method, lr_scheduler_type="constant", torch_compile=True, torch_compile_backend="aot_eager"
    )
    assert hasattr(compiled.model_wrapped, "_orig_mod")
    assert torch.allclose(get_weights(compiled), expected, atol=1e-4)


@every_method
def test_bf16_keeps_the_selection_in_full_precision(method):
    trainer = run_training(method=method, bf16=True)
    assert trainer._method.posterior.score.dtype == torch.float32
    assert (
        get_flagged_rows(trainer) >= get_mislabelled_rows(create_table_dataset())
        and compute_accuracy(trainer, create_table_dataset()) > 0.9
    )


def test_a_half_precision_body_under_a_full_precision_head():
    model = create_model("fnn")
    model.layers.bfloat16()
    assert get_flagged_rows(run_training(parts={"model": model}, bf16=True)) == get_mislabelled_rows(
        create_table_dataset()
    )


@pytest.mark.parametrize(
    "layout", [{"split_batches": True}, {"dispatch_batches": True}, {"use_seedable_sampler": False}]
)
def test_accelerates_ways_of_serving_batches(layout):
    assert torch.equal(get_weights(run_training(accelerator_config=layout)), get_weights(run_training()))


def test_a_plain_module_with_its_own_name_for_the_labels():
    class Module(torch.nn.Sequential):
        def forward(self, features, target):
            logits = super().forward(features)
            return cross_entropy(logits, target), logits

    data, model = create_table_dataset().rename_column("label", "target"), Module(torch.nn.Linear(6, 3, bias=False))
    # A random head of this size can be good enough to count as trained.
    torch.nn.init.zeros_(model[0].weight)
    trainer = run_training(data=data, parts={"model": model}, label_names=["target"], save_strategy="epoch")
    assert {*trainer.label_report().suspects(12)["row"]} == get_mislabelled_rows(
        create_table_dataset()
    ) and compute_accuracy(trainer, data) == 1


def test_sentence_pairs():
    data = (
        create_text_dataset().remove_columns(["input_ids", "attention_mask"]).add_column("question", ["the very"] * 96)
    )
    data = data.map(
        lambda rows: get_tokenizer()(rows["question"], rows["text"], return_token_type_ids=True), batched=True
    )
    trainer = run_training("bert", data=data)
    assert {*trainer.label_report().suspects(12)["row"]} == get_mislabelled_rows(data)
    assert trainer.label_report().to_pandas()["text"][0] == f"{data[0]['text']}\nthe very"


def test_images_through_with_transform():
    source = create_image_dataset()
    source_images = [
        PillowImage.fromarray((np.array(row).clip(0, 1) * 255).astype(np.uint8).T) for row in source["pixel_values"]
    ]
    data = Dataset.from_dict({"image": source_images, "label": source["label"][:]}).cast_column("image", Image())

    def transform(rows):
        pixels = [torch.tensor(np.array(image).T / 255).float() + 0.01 * torch.randn(1) for image in rows["image"]]
        return {"pixel_values": pixels, "label": rows["label"]}

    trainer = run_training("vit", data=data.with_transform(transform), remove_unused_columns=False)
    assert get_flagged_rows(trainer) == get_mislabelled_rows(source) and len(trainer.clean_dataset) == 84


@pytest.mark.parametrize("family", ["fnn", "bert"])
@cpu_only
def test_a_plain_torch_dataset(family):
    source = create_table_dataset() if family == "fnn" else create_text_dataset()
    data = torch.utils.data.Subset([row | {"ok": False} for row in source], range(96))
    trainer = run_training(family, data=data, verified_column="ok")
    assert get_flagged_rows(trainer) == get_mislabelled_rows(source) and len(trainer.clean_dataset) == 84
    assert torch.equal(get_weights(trainer), get_weights(run_training(family)))
