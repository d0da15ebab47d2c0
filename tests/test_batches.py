"""Fast batches: less padding and no Python for each row, with nothing else changed."""

import pytest
import torch
from datasets import concatenate_datasets
from torch import nn
from transformers import DataCollatorWithPadding, default_data_collator

from hf_robusttrainer.models.first_token import find_positionwise_module, keep_first_token
from hf_robusttrainer.training.batching.arrow import ColumnBatches

from .support import (
    build_trainer,
    cpu_only,
    create_model,
    create_table_dataset,
    create_text_dataset,
    get_flagged_rows,
    get_tokenizer,
    get_weights,
    run_training,
)

PADDED = {"padding": "max_length", "max_length": 32}


def record_batches(family="bert", data=None, parts=None, training=True, **settings):
    trainer, batches = (
        build_trainer(family, data=data, parts=parts, **{"per_device_train_batch_size": 4} | settings),
        [],
    )
    trainer.model.register_forward_pre_hook(
        lambda model, _, inputs: batches.append(inputs) if model.training == training else None, with_kwargs=True
    )
    trainer.train()
    return batches


def widths(batches):
    return {batch["input_ids"].shape[1] for batch in batches}


def get_padding_fraction(batches):
    return 1 - torch.cat([batch["attention_mask"].flatten() for batch in batches]).float().mean()


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("options", [{}, {"pad_to_multiple_of": 8}, PADDED], ids=str)
def test_column_batches_equal_the_collators(side, options):
    data = (
        create_text_dataset().shuffle(seed=0).select(range(50)).select_columns(["input_ids", "attention_mask", "label"])
    )
    collator = DataCollatorWithPadding(get_tokenizer(side), **options)
    batches = ColumnBatches.create_if_equivalent(
        data, collator, lambda rows: dict(collator(data.__getitems__(rows))), 8
    )
    for rows in ([3], [49, 0, 7, 7], list(range(50))):
        torch.testing.assert_close(batches(rows), dict(collator(data.__getitems__(rows))), rtol=0, atol=0)


@pytest.mark.parametrize("family", ["fnn", "vit"])
def test_arrays_are_fetched_whole_and_train_to_the_same_weights(family):
    fast, slow = run_training(family), run_training(family, fast_batches=False)
    assert fast._method.setup.dataset.columns and not slow._method.setup.dataset.columns
    assert torch.equal(get_weights(fast), get_weights(slow))


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_pruned_last_layer_gives_the_same_gradients(family):
    model = create_model(family).eval()
    batch = get_tokenizer()(["red the", "a very blue sky"], padding=True, return_tensors="pt")

    def compute_gradients(module):
        with keep_first_token(module):
            outputs = model(**batch, labels=torch.tensor([0, 1]), output_hidden_states=True)
        return outputs.hidden_states[-1].shape[1], torch.autograd.grad(outputs.loss, list(model.parameters()))

    (width, gradients), (full_width, expected) = map(compute_gradients, (find_positionwise_module(model), None))
    assert width == 1 < full_width
    torch.testing.assert_close(gradients, expected)


@pytest.mark.parametrize(
    ("settings", "is_observed", "is_pruned"),
    [
        ({}, False, True),
        ({}, True, False),
        ({"fast_batches": False}, False, False),
        ({"label_smoothing_factor": 0.1}, False, False),
    ],
    ids=str,
)
@cpu_only
def test_last_layer_is_pruned_only_where_nothing_reads_the_other_tokens(settings, is_observed, is_pruned):
    trainer, pooled_widths = build_trainer("bert", **settings), set()
    trainer.model.bert.pooler.register_forward_pre_hook(
        lambda pooler, inputs: pooled_widths.add(inputs[0].shape[1]) if pooler.training else None
    )
    if is_observed:
        trainer.model.bert.encoder.register_forward_hook(lambda *_: None)
    trainer.train()
    assert (pooled_widths == {1}) == is_pruned
    assert trainer.model.bert(torch.tensor([[2, 5, 1]], device=trainer.args.device)).last_hidden_state.shape[1] == 3


@pytest.mark.parametrize("family", ["bert", "gpt2", "bilstm"])
@cpu_only
def test_fixed_padding_is_trimmed(family):
    batches = record_batches(family, create_text_dataset(**PADDED), {"data_collator": default_data_collator})
    assert get_padding_fraction(batches) < 0.1


@pytest.mark.parametrize(
    ("family", "settings", "line"),
    [
        ("bert", {}, "Batches are fetched whole from Arrow columns, trimmed of padding, grouped by length."),
        ("fnn", {}, "Batches are fetched whole from Arrow columns, not trimmed of padding, not grouped by length."),
        ("bert", {"fast_batches": False}, "Batches are not fetched whole from Arrow columns, not trimmed of padding"),
        ("bert", {"neftune_noise_alpha": 5}, "Padding stays, because the collator is custom or the model needs"),
        ("gpt2", {"parts": {"processing_class": get_tokenizer("left")}}, "Padding stays, because a trial did not give"),
    ],
)
@cpu_only
def test_the_log_says_how_batches_are_made(family, settings, line, warnings):
    trainer = build_trainer(family, **settings)
    with warnings.at_level("INFO", "transformers.hf_robusttrainer"):
        trainer.audit()
    assert line in warnings.text


@cpu_only
def test_one_argument_turns_it_off():
    assert widths(record_batches(data=create_text_dataset(**PADDED), fast_batches=False)) == {32}
    assert get_padding_fraction(record_batches(fast_batches=False)) > 0.15 > get_padding_fraction(record_batches())


def test_trimming_does_not_change_the_update():
    def run(**options):
        model = create_model("bert", hidden_dropout_prob=0, attention_probs_dropout_prob=0, initializer_range=0.3)
        settings = {"optim": "sgd", "train_sampling_strategy": "sequential", "refit_head": False}
        return get_weights(
            run_training("bert", data=create_text_dataset(**PADDED), parts={"model": model}, **settings, **options)
        )

    assert torch.allclose(run(), run(fast_batches=False), atol=1e-5)


@pytest.mark.parametrize(("family", "is_trimmed"), [("gpt2", False), ("llama", True), ("bilstm", True)])
def test_left_padding_is_trimmed_only_if_positions_are_relative(family, is_trimmed):
    batches = record_batches(family, create_text_dataset(**PADDED, padding_side="left"))
    assert (widths(batches) != {32}) == is_trimmed


def test_nothing_is_trimmed_without_a_mask_or_under_neftune():
    data = create_text_dataset(**PADDED)
    assert widths(record_batches(data=data.remove_columns("attention_mask"), parts={"processing_class": None})) == {32}
    assert widths(record_batches(data=data, neftune_noise_alpha=5)) == {32}


class Pooling(nn.Module):
    def __init__(self, uses_mask):
        super().__init__()
        self.uses_mask, self.embeddings, self.head = uses_mask, nn.Embedding(80, 8), nn.Linear(8, 3)

    def forward(self, input_ids, attention_mask, salience, labels):
        token_weights = (attention_mask if self.uses_mask else 1) * salience
        logits = self.head((self.embeddings(input_ids) * token_weights[..., None]).sum(1))
        return {"loss": nn.functional.cross_entropy(logits, labels), "logits": logits}


@pytest.mark.parametrize("uses_mask", [True, False])
def test_per_token_columns_are_trimmed_along_unless_the_model_reads_padding(uses_mask):
    data = create_text_dataset(**PADDED).add_column("salience", [[0.5] * 32] * 96)
    batches = record_batches(data=data, parts={"model": Pooling(uses_mask), "processing_class": None})
    assert all(batch["salience"].shape == batch["input_ids"].shape for batch in batches)
    assert (widths(batches) != {32}) == uses_mask


@cpu_only
def test_a_collators_choices_are_respected():
    multiples = DataCollatorWithPadding(get_tokenizer(), pad_to_multiple_of=8)
    assert widths(record_batches(parts={"data_collator": multiples})) == {8, 16}
    own = {"data_collator": lambda rows: default_data_collator(rows)}
    assert widths(record_batches(data=create_text_dataset(**PADDED), parts=own)) == {32}


def test_training_reads_each_rows_features_once():
    def count_rows_read(**settings):
        return sum(len(batch["features"]) for batch in record_batches("fnn", training=False, **settings))

    # Two rows locate the head, and 32 compare the loss with the standard one.
    trial_rows = 2 + 32
    assert count_rows_read() == trial_rows + 96
    # Without a decaying rate the last steps' features are stale, so stage 2 reads them again.
    assert count_rows_read(lr_scheduler_type="constant") == trial_rows + 2 * 96


def test_extra_passes_show_progress(capsys):
    assert get_flagged_rows(run_training(data=create_table_dataset(), disable_tqdm=False))
    assert "Reading features" in capsys.readouterr().err


@pytest.mark.parametrize("chunk_count", [1, 2])
def test_a_large_dataset_gives_the_same_batches_without_being_copied(chunk_count, monkeypatch):
    data = concatenate_datasets([create_text_dataset(48, seed=seed) for seed in range(chunk_count)]).shuffle(seed=0)
    copied = run_training("bert", data=data)
    monkeypatch.setattr("hf_robusttrainer.training.batching.arrow.MAX_BYTES", 0)
    monkeypatch.setattr("hf_robusttrainer.numerics.LARGE_BYTES", 1)
    gathered = run_training("bert", data=data)
    assert not gathered._method.setup.dataset.columns.is_copied and torch.equal(
        get_weights(gathered), get_weights(copied)
    )
    assert gathered.label_report().to_pandas().equals(copied.label_report().to_pandas())
