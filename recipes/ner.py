"""Named entities: a tag for each word, as in Transformers' run_ner.py.

accelerate launch recipes/ner.py --train_file sentences.jsonl --output_dir out
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from datasets import Dataset
from transformers import DataCollatorForTokenClassification, Trainer, set_seed

from hf_robusttrainer import RobustTrainer, apply_decisions
from hf_robusttrainer.backbones import PRETRAINED_SETTINGS, token_model
from hf_robusttrainer.data.demo import demo_sentences
from hf_robusttrainer.data.tagged import read_tagged, tag_names
from hf_robusttrainer.metrics import entity_metrics
from hf_robusttrainer.recipe import (
    Trained,
    check_output,
    checkpoint_to_resume,
    flag,
    parse_flags,
    plain_errors,
    random_splits,
)


@dataclass
class Arguments:
    dataset: str | None = flag(None, "Generated sentences, in place of train_file.", choices=["demo"])
    train_file: str | None = flag(None, "JSON Lines with tokens, their tags, and perhaps a split of train or test.")
    label_column: str | None = flag(None, "The column of tags, such as O, B-PER and I-PER.")
    test_label_column: str | None = flag(None, "A column of better tags, for the test sentences.")
    encoding: str | None = flag(None, "The encoding of train_file, such as cp1251. The default is UTF-8.")
    model_name_or_path: str = flag("distilbert/distilbert-base-cased", "A Hub name, directory or archive.")
    max_length: int = flag(256, "The maximum tokens per sentence. Later words are not trained on or scored.")
    decisions: list[str] | None = flag(None, "Decisions files from the review page, oldest first.")
    plain: bool = flag(False, "Train with plain Trainer, for comparison.")


def read_sentences(recipe: Arguments) -> pd.DataFrame:
    if recipe.train_file:
        return read_tagged(recipe.train_file, recipe.label_column, recipe.test_label_column, recipe.encoding)
    if recipe.dataset != "demo":
        raise ValueError("Name your sentences with --train_file, or pass --dataset demo.")
    return demo_sentences()


def split_sentences(sentences: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    splits = dict(list(sentences.groupby("split"))) if "split" in sentences else {"train": sentences}
    if "train" not in splits:
        raise ValueError(f"No sentence has the split 'train'. The splits are {list(splits)}.")
    return (splits["train"], splits["test"]) if "test" in splits else random_splits(splits["train"], None)[0]


def encode_sentences(sentences: pd.DataFrame, tokenizer: Any, ids: dict[str, int], column: str = "label") -> Dataset:
    """Give the first token of each word its tag, and the other tokens -100, which the loss ignores."""
    tokens = sentences["tokens"].tolist()
    inputs, labels = tokenizer(tokens, is_split_into_words=True, truncation=True), []
    for row, tags in enumerate(sentences[column]):
        words = inputs.word_ids(row)
        word_pairs = zip(words, [None, *words], strict=False)
        labels.append([-100 if word in (None, previous) else ids[tags[word]] for word, previous in word_pairs])
    return Dataset.from_dict({"tokens": tokens, **inputs, "labels": labels})


def main() -> None:
    recipe, args = parse_flags(Arguments, lambda flags: PRETRAINED_SETTINGS)
    check_output(recipe, args)
    sentences = read_sentences(recipe)
    names, (train, test) = tag_names(sentences), split_sentences(sentences)
    # Choosing an epoch by the test sentences would bias the test score.
    train, validation = (train, None) if args.eval_strategy == "no" else random_splits(train, None)[0]

    set_seed(args.seed)
    model, tokenizer = token_model(recipe.model_name_or_path, names, recipe.max_length)
    encode = partial(encode_sentences, tokenizer=tokenizer, ids=model.config.label2id)
    train_dataset = encode(train)
    if recipe.decisions:
        train_dataset = apply_decisions(train_dataset, *recipe.decisions)
    trainer = (Trainer if recipe.plain else RobustTrainer)(
        model=model,
        args=args,
        train_dataset=train_dataset,
        eval_dataset=None if validation is None else encode(validation),
        processing_class=tokenizer,
        data_collator=DataCollatorForTokenClassification(tokenizer),
        compute_metrics=partial(entity_metrics, class_names=names),
    )
    trainer.train(resume_from_checkpoint=checkpoint_to_resume(args))
    scores = trainer.evaluate(encode(test, column="verified_label"))
    Trained(trainer, encode, train).save(write_scores=lambda _: trainer.save_metrics("eval", scores))
    if args.should_save:
        print(f"Entity F1 {scores['eval_entity_f1']:.4f}, on {len(test):,} sentences.")


if __name__ == "__main__":
    with plain_errors():
        main()
