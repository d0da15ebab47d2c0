"""What passes from one round of review to the next, for each task type: sources, discards, numbers and tags."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from datasets import ClassLabel, Dataset, List
from transformers import BertTokenizer

from hf_robusttrainer import Decisions, LabelReport, add_annotations, apply_decisions
from hf_robusttrainer.annotations.identity import compute_fingerprints
from hf_robusttrainer.data.demo import demo_sentences

from .support import build_trainer, create_model, create_text_dataset
from .task_support import build_task_trainer, create_task_dataset

TASKS = ["single_label", "multi_label", "tokens", "regression"]
TAGS = ["O", "PER", "LOC"]
WORDS = ["Love", "\ufe0f", "Taylor", "Swift", "in", "London"]


@cache
def get_dataset(task):
    return (
        create_text_dataset(160).rename_column("label", "labels")
        if task == "single_label"
        else create_task_dataset(task)
    )


def audit_dataset(task, dataset, **settings):
    if task == "single_label":
        return build_trainer("bert", data=dataset, **settings).audit()
    return build_task_trainer(task, dataset, **settings).audit()


@cache
def get_report(task):
    return audit_dataset(task, get_dataset(task))


def create_model_decisions(report, labels):
    store = report.annotations.create_store()
    for row, label in labels.items():
        store.add_annotation(row, report.annotations.parse_label(row, label), "llm", is_human=False)
    return report.annotations.to_decisions(store)


@pytest.mark.parametrize("task", TASKS)
def test_discards_names_and_model_answers_reach_the_decisions_of_round_two(task):
    dataset, report = get_dataset(task), get_report(task)
    truth = dataset["truth"][:]
    first = Decisions.merge(
        report.decide({0: None, 3: truth[3], 159: None}, source="ann"),
        create_model_decisions(report, {4: truth[4], 5: None}),
    )
    reviewed = apply_decisions(dataset, first)
    second_report = LabelReport.load(audit_dataset(task, reviewed).save("second"))
    assert len(second_report.queue) == 157
    second = second_report.decide({})
    sources = sorted((entry["source"], entry["label"] is None) for entry in second.entries)
    assert sources == [("ann", False), ("ann", True), ("ann", True), ("llm", False), ("llm", True)]
    for data, files in [(dataset, [second]), (dataset, [first, second]), (reviewed, [second]), (reviewed, [first])]:
        again = apply_decisions(data, *files)
        for name in ("text", "labels", "label_verified", "label_annotations"):
            assert again[name][:] == reviewed[name][:], name


def test_a_removed_row_does_not_take_its_duplicate_along_in_round_two():
    dataset = get_dataset("regression").select([*range(80), 0])
    reviewed = apply_decisions(dataset, audit_dataset("regression", dataset).decide({0: None}))
    second_report = audit_dataset("regression", reviewed)
    second = second_report.decide({})
    assert not second_report.update(second).is_discarded.any()
    assert len(reviewed) == len(apply_decisions(reviewed, second)) == len(apply_decisions(dataset, second)) == 80


@pytest.mark.parametrize("task", TASKS)
def test_a_model_is_a_stored_source_and_never_a_check(task):
    report, truth = get_report(task), get_dataset(task)["truth"][:]
    updated = report.update(create_model_decisions(report, dict(enumerate(truth))))
    sources = updated.sources()
    assert sources["source"].tolist() == ["label", "llm"] and "llm: " in str(updated)
    assert sources["annotation_count"].tolist() == [len(report.label_table.table)] * 2
    assert updated.sources(anonymous=True)["source"].tolist() == ["label", "source 1"]
    assert list(sources["class_accuracy"][1]) == ([] if task == "regression" else report.class_names)
    assert updated.noise_estimate() is None and updated.progress().checked == 0
    assert updated.to_pandas()["label"].equals(report.to_pandas()["label"])
    loaded = LabelReport.load(updated.save("saved"))
    assert loaded.get_source_answers([0]) == [{"llm": report.annotations.parse_label(0, truth[0])}]
    pd.testing.assert_frame_equal(loaded.update(loaded.decide({})).sources(), sources)


def test_reviewers_are_rated_on_all_shared_rows_and_not_only_on_disputed_ones():
    report, truth = get_report("single_label"), get_dataset("single_label")["truth"][:]
    ann = report.decide({row: truth[row] for row in range(40)}, source="ann")
    bob = report.decide({row: (truth[row] + (row < 4)) % 3 for row in range(20)}, source="bob")
    updated = report.update(ann, bob)
    sources = updated.sources().set_index("source").loc[["ann", "bob"]]
    assert sources["annotation_count"].tolist() == [20, 20] and "unreliable" not in str(updated)
    assert sources["accuracy"].tolist() == pytest.approx([1, 0.8], abs=0.05)


def test_the_queue_favours_rows_on_which_sources_disagree():
    report = get_report("single_label")
    labels = report.rows["label"]
    disputed_rows = report.suspects().index[-20:]
    updated = report.with_annotations(
        create_model_decisions(report, labels.mask(labels.index.isin(disputed_rows), (labels + 1) % 3))
    )
    probabilities = updated.queue["chance"]
    assert probabilities[disputed_rows].min() > 1.5 * report.queue["chance"][disputed_rows].max()
    assert probabilities[disputed_rows].min() > 1.5 * probabilities.drop(disputed_rows).median()


def test_unlabelled_rows_are_offered_get_a_consensus_and_can_be_discarded():
    dataset = get_dataset("single_label").map(
        lambda row, index: {"labels": -100 if index < 40 else row["labels"]}, with_indices=True
    )
    report, truth = audit_dataset("single_label", dataset), dataset["truth"][:]
    assert len(report.to_check()) == 160 and len(report.suspects()) == 120
    report = report.update(create_model_decisions(report, {row: truth[row] for row in range(0, 160, 2)}))
    decisions = report.decide({0: None, 1: truth[1]})
    report = report.update(decisions)
    assert report.to_pandas()["suggested_label"][:40:2].tolist() == [-100, *truth[2:40:2]]
    assert "Rows checked: 1, with no earlier label" in str(report) and "Unlabelled rows: 38" in str(report)
    second_report = audit_dataset("single_label", apply_decisions(dataset, decisions))
    assert np.flatnonzero(second_report.is_discarded).tolist() == [0] and len(second_report.queue) == 158


def test_numbers_keep_all_their_digits():
    dataset = get_dataset("regression").map(lambda row: {"labels": round(100_000.37 + 100_000 * row["labels"], 2)})
    report = audit_dataset("regression", dataset)
    report.decide({0: 654321.99, 1: report.to_pandas()["label"][1]}).save("decisions.json")
    assert apply_decisions(dataset, "decisions.json")["labels"][:] == [654321.99, *dataset["labels"][1:]]
    updated = LabelReport.load(report.update("decisions.json").save("saved"))
    assert updated.to_pandas()["label"][0] == 654321.99 and updated.progress().corrected == 1


def create_decisions(dataset, column, task, class_names, entry):
    fingerprint = f"{compute_fingerprints(dataset, [column])[0]:016x}"
    return Decisions(class_names, [column], [{"row": 0, "fingerprint": fingerprint} | entry], task=task)


def test_a_number_that_format_2_rounded_and_a_reviewer_confirmed_stays_exact():
    dataset = Dataset.from_dict({"text": ["a"], "label": [654321.99]})
    decisions = create_decisions(dataset, "text", "regression", ["0"], {"was": 654322.0, "label": 654322.0})
    reviewed = apply_decisions(dataset, decisions)[0]
    assert (reviewed["label"], reviewed["label_before_review"], reviewed["label_verified"]) == (
        654321.99,
        654321.99,
        True,
    )


@pytest.mark.parametrize(
    ("column", "tags", "expected"),
    [
        ("ner_tags", [0, 0, 1, 0, 0, 2], [0, 0, 1, 1, 0, 2]),
        ("tags", ["O", "O", "PER", "O", "O", "LOC"], ["O", "O", "PER", "PER", "O", "LOC"]),
        # Tokenizers that drop the second word, or keep it, and have a longer `max_length`.
        ("labels", [-100, 0, 1, -100, 0, 0, 2, -100], [-100, 0, 1, -100, 1, 0, 2, -100]),
        ("labels", [-100, 0, 0, -100, 1, 0, 0, 2], [-100, 0, 0, -100, 1, 1, 0, 2]),
    ],
)
def test_tags_apply_to_the_right_words_whatever_the_tokenizer(column, tags, expected):
    dataset = Dataset.from_dict({"tokens": [WORDS], column: [tags]})
    # The review saw neither the second word, which has no tokens, nor the truncated last word.
    entry = {"was": ["O", "PER", "O", "O"], "label": ["O", "PER", "PER", "O"], "word_indices": [0, 2, 3, 4]}
    reviewed = apply_decisions(dataset, create_decisions(dataset, "tokens", "tokens", TAGS, entry))[0]
    assert (reviewed[column], reviewed["label_before_review"], reviewed["label_verified"]) == (expected, tags, True)


def test_tags_are_matched_by_name_and_a_retagged_sentence_is_refused():
    dataset = Dataset.from_dict({"tokens": [["in", "London"]], "ner_tags": [[1, 2]]})
    dataset = dataset.cast_column("ner_tags", List(ClassLabel(names=["LOC", "O", "PER"])))
    decisions = create_decisions(dataset, "tokens", "tokens", TAGS, {"was": ["O", "PER"], "label": ["O", "LOC"]})
    assert apply_decisions(dataset, decisions)[0]["ner_tags"] == [1, 0]
    with pytest.raises(ValueError, match="row 0 was relabelled"):
        apply_decisions(dataset.map(lambda row: {"ner_tags": [2, 2]}), decisions)


@pytest.mark.parametrize("task", TASKS)
def test_the_trainer_reads_source_columns_and_gold_labels(task):
    dataset = get_dataset(task)
    truth = dataset["truth"][:]
    dataset = dataset.add_column("verified_label", [label if row < 20 else None for row, label in enumerate(truth)])
    report = audit_dataset(task, dataset, label_source_columns=["truth"])
    assert report.sources()["source"].tolist() == ["label", "truth"] and report.progress().checked == 20
    assert report.progress().corrected == sum(dataset["labels"][row] != truth[row] for row in range(20))
    assert report.to_pandas()["verified"][:21].tolist() == [True] * 20 + [False]


@pytest.mark.parametrize("task", ["single_label", "multi_label", "regression"])
def test_a_dataset_needs_no_label_column(task):
    dataset = get_dataset(task)
    truth = dataset["truth"][:]
    frame = pd.DataFrame({"row": [*range(160)] * 2, "source": ["ann"] * 160 + ["bob"] * 160, "label": truth * 2})
    dataset = add_annotations(dataset.remove_columns("labels"), frame)
    report = audit_dataset(task, dataset)
    assert "no labels of its own" in str(report) and "Unlabelled rows: 160, of which 160" in str(report)
    consensus = report.label_table.get_answers(range(160), "suggested_label")
    expected = [report.annotations.parse_label(row, label) for row, label in enumerate(truth)]
    assert consensus == (pytest.approx(expected, abs=0.3) if task == "regression" else expected)
    reviewed = apply_decisions(dataset, report.decide({0: truth[0]}))
    assert reviewed[0]["label"] == truth[0] and reviewed["label_verified"][:2] == [True, False]


def test_the_entity_recipe_takes_decisions_for_a_sentence_with_an_empty_word(run):
    sentences = demo_sentences(60).drop(columns="verified_label").assign(split=["train"] * 50 + ["test"] * 10)
    sentences.at[0, "tokens"], sentences.at[0, "label"] = WORDS, ["O", "O", "B-PER", "O", "O", "B-LOC"]
    sentences.to_json("rows.jsonl", orient="records", lines=True)
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "love", "taylor", "swift", "in", "london"]
    BertTokenizer({word: index for index, word in enumerate(vocabulary)}).save_pretrained("encoder")
    create_model("bert").bert.save_pretrained("encoder")
    flags = "--model_name_or_path encoder --train_file rows.jsonl --num_train_epochs 1"
    run("ner", flags)
    report = LabelReport.load("out-report")
    assert report.to_pandas("label")["text"][:5].tolist() == ["Love", "Taylor", "Swift", "in", "London"]
    report.decide({0: ["O", "B-PER", "I-PER", "O", "B-LOC"]}).save("decisions.json")
    reviewed = apply_decisions(Dataset.from_pandas(sentences), "decisions.json")
    assert reviewed[0]["label"] == ["O", "O", "B-PER", "I-PER", "O", "B-LOC"]
    run("ner", f"{flags} --decisions decisions.json --max_length 6")
    second_report = LabelReport.load("out-report")
    assert second_report.to_pandas()["label_name"][0] == ["O", "B-PER", "I-PER", "O"]
    assert (second_report.progress().checked, second_report.progress().corrected) == (1, 1)
