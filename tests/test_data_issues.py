"""Duplicates, conflicting labels, outliers, truncation, and evaluation examples that are also in the training set."""

import io
import shutil
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
from datasets import Dataset, Image
from PIL import Image as PILImage
from transformers import BertTokenizer

from hf_robusttrainer import LabelReport
from hf_robusttrainer.detection.duplicates import (
    SPLIT_THRESHOLDS,
    find_text_duplicates,
    find_token_duplicates,
    find_vector_duplicates,
    group_equal_values,
    has_text_duplicate,
    merge_groups,
)
from hf_robusttrainer.detection.minhash import WordSequences, build_token_matrix
from hf_robusttrainer.detection.outliers import OUTLIER_SCORE, compute_outlier_scores
from hf_robusttrainer.training.inspection import inspector
from hf_robusttrainer.training.inspection.inputs import read_stored_inputs
from hf_robusttrainer.training.inspection.words import describe_label_positions, find_truncated_word_lists
from robusttrainer.__main__ import main

from .support import (
    FILLER,
    WORDS,
    build_trainer,
    create_image_dataset,
    create_model,
    create_table_dataset,
    get_tokenizer,
)

VOCABULARY = [*FILLER, *(word for words in WORDS for word in words)]
LARGE_VOCABULARY = [f"word{index}" for index in range(5000)]


def generate_sentences(count, seed=0, length=24, vocabulary=VOCABULARY):
    return [" ".join(words) for words in np.random.default_rng(seed).choice(vocabulary, (count, length))]


def build_text_dataset(texts, labels=None, **tokenizer_options):
    labels = np.arange(len(texts)) % 3 if labels is None else labels
    return Dataset.from_dict({"text": texts, "label": labels, **get_tokenizer()(texts, **tokenizer_options)})


def build_texts_with_issues():
    """Examples 120 to 122 duplicate 0 to 2, the last with another label. Example 123 is an outlier."""
    texts = generate_sentences(120)
    labels = [*np.arange(120) % 3, 0, 1, 0, 0]
    return build_text_dataset([*texts, texts[0], f"{texts[1]} sky", texts[2], "red"], labels)


def add_array_issues(dataset):
    """Append the issues of `build_texts_with_issues` to a table or to images."""
    name = dataset.column_names[0]
    values, labels = np.array(dataset[name][:], np.float32), dataset["label"][:]
    added_values = [values[0], values[1] + 1e-3, values[2], -10 * values[3] - 5]
    added_labels = [labels[0], labels[1], (labels[2] + 1) % 3, 0]
    return Dataset.from_dict({name: np.vstack([values, added_values]), "label": labels + added_labels})


def get_duplicate_groups(rows):
    return rows["duplicate_of"].dropna().to_dict()


EXPECTED_GROUPS = {0: 0, 1: 1, 2: 2, 120: 0, 121: 1, 122: 2}
DATASETS = {
    "text": ("bert", build_texts_with_issues),
    "tokens": ("bert", lambda: build_texts_with_issues().remove_columns("text")),
    "table": ("fnn", lambda: add_array_issues(create_table_dataset(120))),
    "images": ("vit", lambda: add_array_issues(create_image_dataset(120))),
}


@pytest.mark.parametrize("method", ["auto", "paper"])
@pytest.mark.parametrize("input_type", DATASETS)
def test_audit_finds_injected_issues_with_few_false_positives(input_type, method):
    family, build_dataset = DATASETS[input_type]
    rows = build_trainer(family, data=build_dataset(), method=method).audit().to_pandas()
    assert get_duplicate_groups(rows) == EXPECTED_GROUPS
    assert np.flatnonzero(rows["conflicting"]).tolist() == [2, 122]
    assert rows["outlier_score"].idxmax() == 123 and rows["outlier"][123] and rows["outlier"].sum() <= 3


@pytest.mark.parametrize(("input_type", "method"), [("text", "paper"), ("table", "auto"), ("table", "paper")])
def test_audit_of_torch_dataset(input_type, method):
    family, build_dataset = DATASETS[input_type]
    examples = [{name: value for name, value in row.items() if name != "text"} for row in build_dataset()]
    report = build_trainer(family, data=examples, method=method, parts={"eval_dataset": examples}).audit()
    if (input_type, method) == ("table", "paper"):
        assert report.rows["outlier_score"].isna().all() and not report.rows["outlier"].any()
    else:
        assert get_duplicate_groups(report.rows) == EXPECTED_GROUPS
    assert not report.evaluation_overlap


def test_image_files_are_compared_by_all_bytes_and_not_by_name():
    def encode_image(pixels, name):
        buffer = io.BytesIO()
        PILImage.fromarray(pixels).save(buffer, "BMP")
        return {"bytes": buffer.getvalue(), "path": name}

    # The files differ only after the first 4,096 bytes.
    pixels = np.zeros((60, 48, 48, 3), np.uint8)
    pixels[:, :4, :4] = np.random.default_rng(0).integers(255, size=(60, 4, 4, 3))
    files = [encode_image(image, f"{index}.bmp") for index, image in enumerate([*pixels, pixels[7]])]

    def transform(rows):
        corners = torch.tensor(np.array([np.array(image)[:4, :4] for image in rows["image"]]))
        return {"pixel_values": corners.permute(0, 3, 1, 2) / 255, "label": rows["label"]}

    dataset = Dataset.from_dict({"image": files, "label": np.arange(61) % 3}).cast_column("image", Image())
    dataset = dataset.with_transform(transform)
    parts = {"eval_dataset": dataset.select([60])}
    report = build_trainer("vit", data=dataset, parts=parts, remove_unused_columns=False).audit()
    assert get_duplicate_groups(report.rows) == {7: 7, 60: 7} and report.evaluation_overlap == [1, 1]


def test_issues_are_saved_and_conflicts_follow_decisions():
    dataset = build_texts_with_issues()
    report = build_trainer("bert", data=dataset, parts={"eval_dataset": dataset.select(range(5))}).audit()
    assert report.faults() in repr(report) and "groups: 3" in report.faults()
    loaded = LabelReport.load(report.save("audit"))
    pd.testing.assert_frame_equal(loaded.to_pandas(), report.to_pandas())
    assert loaded.faults() == report.faults() and loaded.to_dataset()["duplicate_of"][2:4] == [2, None]
    for annotations, expected in [({122: 2}, []), ({122: None}, []), ({122: 2, 121: 0}, [1, 121])]:
        assert np.flatnonzero(loaded.update(loaded.decide(annotations)).rows["conflicting"]).tolist() == expected


@pytest.mark.parametrize("input_type", DATASETS)
def test_overlap_with_training_set(input_type, warnings):
    family, build_dataset = DATASETS[input_type]
    train_dataset = build_dataset().select(range(100)).shuffle(seed=0)
    test_dataset = build_dataset().select(range(100, 124))
    unlabelled = test_dataset.remove_columns("label")
    parts = {"eval_dataset": {"a": unlabelled.select(range(21)), "b": unlabelled.select(range(21, 24))}}
    trainer = build_trainer(family, data=train_dataset, parts=parts, max_steps=1)
    trainer.train()
    assert "3 of 24 evaluation rows have a" in warnings.text
    report = trainer.audit(test_dataset)
    assert np.flatnonzero(report.rows["in_training"]).tolist() == [20, 21, 22] and "3 of 24 rows" in repr(report)
    assert "evaluation" not in report.faults() and "3 of 24 evaluation rows" in repr(trainer.label_report())


def test_issues_are_computed_once_and_only_for_a_report(monkeypatch):
    mocked_outlier_scores = Mock(wraps=compute_outlier_scores)
    monkeypatch.setattr(inspector, "compute_outlier_scores", mocked_outlier_scores)
    trainer = build_trainer(max_steps=2)
    trainer.train()
    assert not mocked_outlier_scores.called
    trainer.save_model()
    assert trainer.label_report().rows["duplicate_of"].isna().all() and mocked_outlier_scores.call_count == 1


def test_padding_and_unknown_tokens_do_not_affect_duplicates():
    texts = generate_sentences(60)
    padded = build_text_dataset(texts[:30], padding="max_length", max_length=90).remove_columns("text")
    inputs = read_stored_inputs([build_text_dataset(texts[29:]), padded], padded, [])
    assert np.flatnonzero(inputs.find_overlap(31)).tolist() == [29]
    unknown_texts = [f"the red {letter} of {letter}" for letter in map(chr, range(0x4E00, 0x4E1E))]
    assert len({tuple(ids) for ids in build_text_dataset(unknown_texts)["input_ids"]}) == 1
    assert not get_duplicate_groups(build_trainer("bert", data=build_text_dataset(texts + unknown_texts)).audit().rows)


def test_text_normalization_and_small_edits():
    english = "the app stops when I open a large file from the list of recent files"
    chinese = "打开很大的文件时程序会停止运行并且丢失所有数据"
    reference_texts = pd.Series([english, chinese, "", "👍", "Crash on start"])
    duplicates = [english.replace("a large", "a very large"), f"{chinese}了", " ", "👍", "CRASH on start!"]
    others = [" ".join(english.split()[::-1]), chinese[:9], "👎", "Crash on exit"]
    assert has_text_duplicate(pd.Series(duplicates + others), reference_texts).tolist() == [True] * 5 + [False] * 4


@pytest.mark.parametrize("template_length", [150, 2000])
@pytest.mark.parametrize("example_count", [4, 60])
def test_shared_template_does_not_make_duplicates(template_length, example_count):
    template = generate_sentences(1, length=template_length, vocabulary=LARGE_VOCABULARY)[0]
    contents = generate_sentences(example_count, seed=1, length=6, vocabulary=LARGE_VOCABULARY)
    texts = [f"{template} {content}" for content in contents]
    assert find_text_duplicates([*texts, texts[1].upper()]).tolist() == [*range(example_count), 1]


def test_near_duplicate_is_found_among_examples_of_its_template():
    template = generate_sentences(1, length=300, vocabulary=LARGE_VOCABULARY)[0]
    contents = generate_sentences(100, seed=1, length=25, vocabulary=LARGE_VOCABULARY)
    texts = [f"{template} {content}" for content in contents]
    edited_texts = [f"{text} any news on this" for text in texts[:20]]
    groups = find_text_duplicates(texts + edited_texts)
    assert groups[:100].tolist() == list(range(100)) and (groups[100:] == np.arange(20)).mean() >= 0.9


def test_split_thresholds_group_augmented_variants():
    texts = generate_sentences(200, length=10, vocabulary=LARGE_VOCABULARY)
    variants = [text.replace(text.split()[position], "edit") for position in range(2, 7) for text in texts]
    groups = find_text_duplicates(texts + variants, SPLIT_THRESHOLDS)
    assert (groups == np.arange(1200) % 200).mean() > 0.97

    generator = np.random.default_rng(0)
    vectors = np.tile(generator.normal(size=(200, 40)), (6, 1)) + generator.normal(scale=0.1, size=(1200, 40))
    assert (find_vector_duplicates(vectors, thresholds=SPLIT_THRESHOLDS) == np.arange(1200) % 200).mean() > 0.99


def test_duplicates_must_share_their_key():
    keys = np.repeat([0, 1, 0], 30)
    expected = [*range(60), *range(30)]
    texts = generate_sentences(30, vocabulary=LARGE_VOCABULARY)
    field = WordSequences(pd.Series([*texts, *texts, *(f"{text} now" for text in texts)]))
    assert find_token_duplicates([field], 90, keys).tolist() == expected
    vectors = np.random.default_rng(0).normal(size=(30, 20))
    assert find_vector_duplicates(np.vstack([vectors, vectors, vectors + 1e-3]), keys).tolist() == expected


def test_groups_merge_transitively_and_missing_ids_match_nothing():
    id_groups = group_equal_values(pd.Series(["a", "b", None, "b", None]))
    assert merge_groups(find_text_duplicates(["x", "x", "y", "z", "w"]), id_groups).tolist() == [0, 0, 2, 0, 4]


def test_duplicates_must_match_in_every_input():
    passage = generate_sentences(1, length=300)[0]
    questions = pd.Series(["who is it", "where was she", "Who is it?"])
    assert find_token_duplicates([WordSequences(pd.Series([passage] * 3)), WordSequences(questions)], 3).tolist() == [
        0,
        1,
        0,
    ]
    dataset = build_text_dataset([passage] * 3).add_column("pixel_values", [[0.5], [0.7], [0.7]])
    assert read_stored_inputs([dataset], dataset, ["text"]).find_duplicates().tolist() == [0, 1, 1]


def test_arrays_of_varying_size_are_compared_exactly():
    dataset = Dataset.from_dict({"input_values": [[0.5, 1], [0.5], [0.5, 1.001], [0.5]]})
    assert read_stored_inputs([dataset], dataset, []).find_duplicates().tolist() == [0, 1, 2, 1]


@pytest.mark.parametrize("feature_count", [1, 2, 6, 40])
def test_random_vectors_are_rarely_duplicates(feature_count):
    vectors = np.random.default_rng(0).normal(size=(5000, feature_count))
    assert (find_vector_duplicates(vectors) != np.arange(5000)).mean() < 0.002


def test_near_duplicates_are_found_across_chunks_and_beside_a_large_group():
    texts = generate_sentences(3000)
    groups = find_text_duplicates([*texts, *(f"{text} now" for text in texts[:300]), *[texts[5]] * 300])
    assert (groups[:3000] == np.arange(3000)).all() and (groups[3000:3300] == np.arange(300)).mean() > 0.98
    assert (groups[3300:] == 5).all()
    vectors = np.random.default_rng(0).normal(size=(3300, 40))
    vectors[3000:] = vectors[:300] + 0.1 * vectors[3000:]
    assert (find_vector_duplicates(vectors)[3000:] == np.arange(300)).mean() > 0.98


def test_singleton_class_is_an_outlier_and_rare_class_is_not():
    labels = np.repeat([0, 1, 2, 3], [3000, 3000, 8, 1])
    vectors = (np.random.default_rng(0).normal(size=(len(labels), 20)) + 30 * np.eye(20)[labels]).astype(np.float32)
    is_outlier = compute_outlier_scores(labels, [vectors]) > OUTLIER_SCORE
    assert is_outlier[-1] and not is_outlier[labels == 2].any() and is_outlier.mean() < 0.005


def test_truncated_column_excludes_examples_that_fit_exactly():
    max_length = len(get_tokenizer()(generate_sentences(1, length=20)[0])["input_ids"])
    texts = [text for length in (10, 20, 21, 60) for text in generate_sentences(10, seed=length, length=length)]
    dataset = build_text_dataset(texts, truncation=True, max_length=max_length)
    assert build_trainer("bert", data=dataset).audit().rows["truncated"].tolist() == [False] * 20 + [True] * 20


@pytest.mark.parametrize("empty_word", ["\ufe0f", "\u200b", ""])
def test_word_without_tokens_does_not_shift_later_words(empty_word):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "love", "tay", "##lor", "swift", "in", "london"]
    word_tokenizer = BertTokenizer(vocab={piece: index for index, piece in enumerate(pieces)})
    word_lists = [["Love", empty_word, "Taylor", "Swift", "in", "London"], ["in", "London"], ["Love"], ["Taylor"] * 9]
    token_ids = word_tokenizer(word_lists, is_split_into_words=True, truncation=True, max_length=8)["input_ids"]
    tokens = build_token_matrix(np.concatenate(token_ids), np.array([len(ids) for ids in token_ids]))
    example_indices, positions = np.repeat([0, 1, 2, 3], [5, 2, 1, 3]), np.array([1, 2, 4, 5, 6, 1, 2, 1, 1, 3, 5])
    dataset = Dataset.from_dict({"tokens": word_lists})
    words = describe_label_positions(dataset, tokens, example_indices, positions, word_tokenizer)
    assert " ".join(words["text"]) == "Love Taylor Swift in London in London Love Taylor Taylor Taylor"
    assert words["word_index"].tolist() == [0, 2, 3, 4, 5, 0, 1, 0, 0, 1, 2]
    assert find_truncated_word_lists(dataset, tokens, word_tokenizer).tolist() == [False, False, False, True]


def test_command_reports_overlap(capsys):
    texts = generate_sentences(90)
    create_model("bert").bert.save_pretrained("encoder")
    get_tokenizer().save_pretrained("encoder")
    eval_texts = [texts[0], f"{texts[1]} sky", *generate_sentences(4, seed=1)]
    for name, rows in {"rows.csv": [*texts, texts[0]], "eval.csv": eval_texts}.items():
        pd.DataFrame({"text": rows, "label": np.resize(["a", "b", "c"], len(rows))}).to_csv(name, index=False)
    flags = ["--model_name_or_path", "encoder", "--use_cpu", "--max_steps", "1", "--save_strategy", "no"]
    main(["train", "rows.csv", "--eval_file", "eval.csv", *flags])
    output = capsys.readouterr().out
    assert "2 of 6 evaluation rows" in output and ": 2 (groups: 1;" in output
    main(["evaluate", "model", "eval.csv"])
    assert "2 of 6 evaluation rows" in capsys.readouterr().out
    shutil.rmtree("model-report")
    main(["evaluate", "model", "eval.csv"])
    output = capsys.readouterr().out
    assert "on 6 rows" in output and "of 6 evaluation rows" not in output
