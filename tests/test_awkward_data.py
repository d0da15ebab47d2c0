import numpy as np
import pytest
import torch
from datasets import DatasetDict
from torch import nn
from transformers import BertForTokenClassification, TrainingArguments

from hf_robusttrainer import RobustTrainingArguments
from hf_robusttrainer.arguments import METHODS

from .support import (
    build_trainer,
    compute_accuracy,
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


def relabelled(change, data=None):
    data = create_table_dataset() if data is None else data
    return data.remove_columns("label").add_column("label", [change(i, label) for i, label in enumerate(data["label"])])


def assert_refused(message, *args, **kwargs):
    trainer = build_trainer(*args, **kwargs)
    before = get_weights(trainer)
    with pytest.raises(ValueError, match=message):
        trainer.train()
    assert trainer.state.global_step == 0 and torch.equal(get_weights(trainer), before)


@every_method
@pytest.mark.parametrize("family", ["fnn", "bert"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row, label: "abc"[label], "strings.*class_encode_column"),
        (lambda row, label: float(label), "floats.*cast_column"),
        (lambda row, label: -1 if row == 40 else label, "Row 40 has the label -1.*filter"),
        (lambda row, label: label + 1, "num_labels=4"),
        (lambda row, label: None if row == 40 else label, "Row 40 has no label"),
        (lambda row, label: None if row == 0 else label, "Row 0 has no label"),
        (lambda row, label: -100, "no labels"),
    ],
)
def test_unusable_labels_are_refused(change, message, family, method):
    assert_refused(
        message, family, data=relabelled(change, create_text_dataset() if family == "bert" else None), method=method
    )


class Cosine(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 3)

    def forward(self, features, labels):
        logits = 10 * nn.functional.normalize(self.layer(features))
        return nn.functional.cross_entropy(logits, labels), logits


class Tagger(BertForTokenClassification):
    def forward(self, input_ids, attention_mask, labels):
        logits = super().forward(input_ids, attention_mask).logits
        return {"loss": logits.sum(), "logits": logits}


def test_unusable_models_are_refused():
    assert_refused("regression", "bert", parts={"model": create_model("bert", num_labels=1)})
    assert_refused(
        "multi-label", "bert", parts={"model": create_model("bert", problem_type="multi_label_classification")}
    )
    assert_refused("Cannot find the classification head of Cosine", parts={"model": Cosine()})
    assert_refused("a class id for each row or token", "bert", parts={"model": Tagger(create_model("bert").config)})
    frozen = create_model("fnn")
    frozen.classifier.requires_grad_(False)
    assert_refused("head is frozen.*refit_head=False", parts={"model": frozen})


def test_unusable_datasets_are_refused():
    assert_refused("no labels.*rename_column", data=create_table_dataset().rename_column("label", "category"))
    assert_refused(r"DatasetDict.*dataset\['train'\]", data=DatasetDict(train=create_table_dataset()))
    assert_refused("no rows", data=create_table_dataset().select([]))
    assert_refused("verified_column='checked' is not in", verified_column="checked")
    assert_refused(
        "'ok' gives row 0 the class 'no'",
        data=create_table_dataset().add_column("ok", ["no"] * 96),
        verified_column="ok",
    )


def test_sharded_training_is_refused():
    for name, value in {"fsdp": True, "deepspeed": "config.json", "train_sampling_strategy": "batch_rebalance"}.items():
        trainer = build_trainer()
        setattr(trainer.args, name, value)
        with pytest.raises(ValueError, match=r"does not support (FSDP|DeepSpeed)|batch_rebalance"):
            trainer.train()


def test_unknown_options_are_refused():
    for option in ({"method": "best"}, {"class_prior": "flat"}, {"selection_warmup": 5}, {"contrastive_weight": -1}):
        with pytest.raises(ValueError, match=next(iter(option))):
            RobustTrainingArguments(**option)


def test_a_report_before_training_says_what_to_do():
    with pytest.raises(RuntimeError, match=r"train\(\) or audit\(\)"):
        build_trainer(arguments_class=TrainingArguments).label_report()


def test_features_that_are_not_finite_are_refused_by_row():
    pixels = np.random.default_rng(0).normal(size=(20, 3, 4, 4)).astype(np.float32)
    pixels[7, 0, 0, 0] = np.nan
    data = create_table_dataset().from_dict({"pixel_values": pixels, "label": [0, 1] * 10})
    assert_refused("NaN or infinite for row 7", "vit", data=data)


@every_method
def test_rows_labelled_minus_100_are_ignored(method):
    data = relabelled(lambda row, label: -100 if row < 30 else label)
    trainer = run_training(data=data, method=method)
    assert (
        get_flagged_rows(trainer) >= {row for row in get_mislabelled_rows(create_table_dataset()) if row >= 30}
        and min(get_flagged_rows(trainer)) >= 30
    )
    assert -100 not in trainer.clean_dataset["label"] and len(trainer.label_report().to_pandas()) == 96
    assert compute_accuracy(trainer, create_table_dataset()) > 0.8
    trainer.save_model()


def test_label_or_labels_makes_no_difference():
    assert torch.equal(
        get_weights(run_training("bert", data=create_text_dataset().rename_column("label", "labels"))),
        get_weights(run_training("bert")),
    )


@every_method
@pytest.mark.parametrize("size", [0, 1, 2])
def test_a_class_with_hardly_any_rows_keeps_them(size, method):
    data = relabelled(lambda row, label: 3 if row < size else label)
    trainer = run_training(data=data, parts={"model": create_model("fnn", num_labels=4)}, method=method)
    assert list(trainer.clean_dataset["label"]).count(3) == size
    assert trainer.label_report().classes()["rows"].tolist()[3] == size
    assert get_weights(trainer).isfinite().all() and compute_accuracy(trainer, create_table_dataset()) > 0.7


@every_method
def test_a_single_class_has_no_wrong_labels(method):
    trainer = run_training(data=relabelled(lambda row, label: 1), method=method)
    assert not get_flagged_rows(trainer) and (trainer.predict(create_table_dataset()).predictions.argmax(1) == 1).all()


@every_method
@pytest.mark.parametrize("size", [1, 2, 5])
def test_fewer_rows_than_a_batch(size, method):
    trainer = run_training("bert", data=create_text_dataset().select(range(size)), method=method)
    trainer.save_model()
    assert trainer.state.global_step == 3 and len(trainer.clean_dataset) >= size - 1
    assert get_weights(trainer).isfinite().all()


def test_data_sorted_by_class():
    data = create_table_dataset().select(np.argsort(create_table_dataset()["label"]))
    assert get_flagged_rows(run_training(data=data)) == get_mislabelled_rows(data)


def test_of_duplicates_with_conflicting_labels_the_wrong_one_is_flagged():
    data = create_text_dataset(noise=0).select([*range(96), *range(8)])
    trainer = run_training("bert", data=relabelled(lambda row, label: (label + (row >= 96)) % 3, data))
    assert {*trainer.label_report().suspects(8)["row"]} == {*range(96, 104)} >= get_flagged_rows(trainer)


def test_empty_texts():
    data = create_text_dataset()
    data = data.map(lambda row, index: dict(get_tokenizer()("")) if index < 3 else row, with_indices=True)
    assert get_flagged_rows(run_training("bilstm", data=data)) - {0, 1, 2} == get_mislabelled_rows(data) - {0, 1, 2}


def test_constant_features_give_no_grounds_for_a_flag():
    data = create_table_dataset().remove_columns("features").add_column("features", [[1.0] * 6] * 96)
    trainer = run_training(data=data)
    assert not get_flagged_rows(trainer) and get_weights(trainer).isfinite().all()
