"""From a user's file or words, through the review page in a real browser, back to that file or those words."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from datasets import Dataset
from playwright.sync_api import expect
from transformers import BertConfig, BertForTokenClassification, BertTokenizer, DataCollatorForTokenClassification

from hf_robusttrainer import LabelReport, apply_decisions
from robusttrainer.__main__ import main

from .page_driver import backend, browser, create_driver, download_directory, driver, with_server  # noqa: F401
from .page_support import CLASS_NAMES, get_dataset, get_task_dataset
from .support import CONFIGS, build_trainer, create_model, get_tokenizer

# Ruff takes the imported fixtures for redefined names.
# ruff: noqa: F811

MODEL_FLAGS = ["--model_name_or_path", "encoder", "--use_cpu", "--max_steps", "2", "--disable_tqdm", "true"]


@pytest.fixture
def encoder():
    create_model("bert").bert.save_pretrained("encoder")
    get_tokenizer().save_pretrained("encoder")


def run_finish_commands(driver, names):
    """Run the commands that Finish shows, as they are. Training only gets a tiny model."""
    driver.click("Finish")
    commands = {shlex.split(text)[1]: shlex.split(text)[1:] for text in driver.page.locator("pre").all_inner_texts()}
    for name in names:
        main([*commands[name], *MODEL_FLAGS] if name == "train" else commands[name])


@with_server
def test_the_commands_of_finish_use_the_audits_columns_and_classes_in_two_rounds(driver, encoder):
    labels = [CLASS_NAMES[class_id] for class_id in get_dataset()["label"]]
    table = pd.DataFrame({"text": "unused", "label": "unused", "what": get_dataset()["text"][:], "colour": labels})
    Path("my data").mkdir()
    table.to_csv("my data/rows.csv", index=False)
    flags = ["--label_column", "colour", "--text_columns", "what", "--classes", "red", "blue"]
    main(["audit", "my data/rows.csv", *flags, *MODEL_FLAGS])
    discarded_texts = []
    for directory, output in (("audit", "corrected-rows.csv"), ("model-report", "corrected-2-rows.csv")):
        driver.open_report(directory=directory)
        discarded_texts.append(driver.page.inner_text("#content"))
        driver.press("x")
        driver.read_decisions()
        run_finish_commands(driver, ["train", "apply"])
        corrected = pd.read_csv(output)
        assert corrected["colour"].count() == len(table) - len(discarded_texts)
    report = LabelReport.load("model-2")
    assert sorted(report.class_names) == ["blue", "red"] and report.text_columns == ["what"]
    assert sorted(report.rows["text"][report.is_discarded]) == sorted(discarded_texts)


@with_server
def test_a_files_decimal_comma_is_shown_typed_and_written(driver, encoder):
    dataset = get_task_dataset("regression")
    prices = [f"{200_000.5 + 50_000 * value:.2f}".replace(".", ",") for value in dataset["labels"]]
    pd.DataFrame({"text": dataset["text"][:], "label": prices}).to_csv("prices.csv", sep=";", index=False)
    main(["audit", "prices.csv", "--task", "regression", *MODEL_FLAGS])
    first, second = driver.open_report(directory="audit").listed_rows[:2]
    driver.expect_text("#label", prices[first].removesuffix("0"))
    driver.press(*"250.000", "Enter", *"654321,99", "Enter")
    driver.read_decisions()
    run_finish_commands(driver, ["apply"])
    corrected = pd.read_csv("corrected-prices.csv", sep=";", decimal=",")["label"]
    assert corrected[[first, second]].tolist() == [250_000, 654_321.99]


def test_a_word_without_tokens_shifts_no_tag_and_a_truncated_sentence_says_so(driver):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "love", "tay", "##lor", "swift", "in", "london"]
    word_tokenizer = BertTokenizer(vocab={piece: index for index, piece in enumerate(pieces)})
    tag_names = ["O", "B-PER", "I-PER", "B-LOC"]
    words, tags = ["Love", "\ufe0f", "Taylor", "Swift", "in", "London", "in", "London"], [0, 0, 1, 2, 0, 0, 0, 3]
    sentences = Dataset.from_dict(
        {
            "id": [f"S{n:02}" for n in range(24)],
            "tokens": [words] + [["in", "London"]] * 23,
            "ner_tags": [tags] + [[0, 3]] * 23,
        }
    )

    def tokenize_sentence(sentence):
        encoding = word_tokenizer(sentence["tokens"], is_split_into_words=True, truncation=True, max_length=8)
        word_ids = encoding.word_ids()
        labels = [
            -100 if word_id in (None, previous_id) else sentence["ner_tags"][word_id]
            for word_id, previous_id in zip(word_ids, [None, *word_ids], strict=False)
        ]
        return {**encoding, "labels": labels}

    parts = {
        "model": BertForTokenClassification(BertConfig(id2label=dict(enumerate(tag_names)), **CONFIGS["bert"][1])),
        "processing_class": word_tokenizer,
        "data_collator": DataCollatorForTokenClassification(word_tokenizer),
    }
    driver.open_report(build_trainer("bert", data=sentences.map(tokenize_sentence), parts=parts).audit()).search("S00")
    word_elements = driver.page.locator("#words > span")
    expect(word_elements.locator("> span")).to_have_text(["Love", "Taylor", "Swift", "in", "London"])
    expect(word_elements.nth(1)).to_contain_text("B-PER")
    driver.expect_text("#badges", "Cut at max_length")
    word_elements.last.click()
    driver.page.click("#editor button:has-text('LOC')")
    driver.press("Enter")
    corrected = apply_decisions(sentences, driver.read_decisions())
    assert corrected[0]["ner_tags"] == [0, 0, 1, 2, 0, 3, 0, 3]


@with_server
def test_rows_that_share_a_template_are_not_called_duplicates(driver, encoder):
    template = " ".join(f"field{number}:" for number in range(150))
    rng = np.random.default_rng(0)
    contents = [" ".join(f"word{number}" for number in rng.integers(10_000, size=8)) for _ in range(60)]
    texts = [f"{template} {content}" for content in [*contents, contents[0]]]
    pd.DataFrame({"text": texts, "label": np.resize(["bug", "question"], 61)}).to_csv("rows.csv", index=False)
    main(["audit", "rows.csv", *MODEL_FLAGS])
    driver.open_report(directory="audit").page.select_option("#issue-filter", label="With duplicates")
    assert sorted(driver.wait_until_idle().listed_rows) == [0, 60]
