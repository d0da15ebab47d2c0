import json
import shutil
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, pipeline

from hf_robusttrainer import LabelReport
from hf_robusttrainer.backbones import freeze_lower_layers
from hf_robusttrainer.data import nlbse
from hf_robusttrainer.recipe import training
from hf_robusttrainer.recipe.markup import add_markup_rules
from robusttrainer.__main__ import main

from .support import ROOT, SMALL, TEXT, create_model, create_text_dataset, get_tokenizer, launch_two_processes

FAST = "--learning_rate 0.01 --num_train_epochs 6"


@pytest.fixture(autouse=True)
def isolate_datasets_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


@pytest.fixture
def trainers(monkeypatch):
    """Every trainer that the recipe trains."""
    seen, train = [], Trainer.train

    def record_trainer(self, *args, **options):
        seen.append(self)
        return train(self, *args, **options)

    monkeypatch.setattr(Trainer, "train", record_trainer)
    return seen


def generate_issues(size, seed, classes, shift=0):
    rows = create_text_dataset(size, noise=0, seed=seed).to_pandas()
    return pd.DataFrame(
        {
            "label": np.array(classes)[(rows["truth"] + shift) % 3],
            "title": "The",
            "body": "<!-- red\r\nblue green -->\r\n\r\n" + rows["text"],
        }
    )


def write_nlbse24(test_shift=0):
    """The same words mean other classes in the two repositories, so no single classifier can serve both."""
    Path("data/nlbse24").mkdir(parents=True, exist_ok=True)
    for part, size, seed, more in (("train", 90, 0, 0), ("test", 30, 1, test_shift)):
        parts = [
            generate_issues(size, seed, nlbse.NLBSE24_CLASSES, shift + more).assign(
                repo=f"org/{name}", created_at="2023-01-01"
            )
            for shift, name in enumerate("ab")
        ]
        pd.concat(parts).to_csv(f"data/nlbse24/issues_{part}.csv", index=False)


def write_nlbse22(train_size=200):
    Path("data/nlbse22").mkdir(parents=True, exist_ok=True)
    for part, size, seed in (("train", train_size, 0), ("test", 60, 1)):
        rows = generate_issues(size, seed, nlbse.NLBSE22_CLASSES).add_prefix("issue_").assign(issue_url="https://a.b/1")
        rows.loc[0, ["issue_title", "issue_body"]] = "NULL", None
        rows.loc[1, "issue_body"] += " very" * 50_000
        rows.to_csv(f"data/nlbse22/github-labels-top3-803k-{part}.csv")


def test_nlbse24_has_one_classifier_for_each_repository(run, sebert_archive, trainers):
    write_nlbse24()
    flags = f"--data_dir data --model_name_or_path {sebert_archive} --base_model org/sebert --repository_epochs 12"
    results = run("issue_types", f"{flags} {FAST}")
    assert "fine-tuned version of [org/sebert]" in Path("out/b/README.md").read_text()
    by_repository = pd.read_csv("out/split_results.csv", index_col="split")
    assert results["eval_f1"] == pytest.approx(by_repository["eval_f1"].mean()) and results["eval_f1"] > 0.9
    assert results["eval_f1"] == pytest.approx(np.mean([results[f"eval_f1_{c}"] for c in nlbse.NLBSE24_CLASSES]))
    kept = ~LabelReport.load("out-report").rows["flagged"]
    assert [len(trainer.train_dataset) for trainer in trainers] == [180, kept[:90].sum(), kept[90:].sum()]
    raw = "<!-- blue blue navy sky --> **red** rose ruby ```green lime moss```"
    predicted = [pipeline("text-classification", f"out/{name}")(raw)[0]["label"] for name in by_repository.index]
    assert predicted == ["bug", "feature"]


def test_nlbse24_on_two_processes(sebert_archive):
    write_nlbse24()
    flags = (
        f"--data_dir data --model_name_or_path models/seBERT {FAST} --repository_epochs 20 --use_cpu --output_dir out"
    )
    launch_two_processes(ROOT / "recipes/issue_types.py", *flags.split(), "--per_device_train_batch_size", 8)
    assert json.loads(Path("out/all_results.json").read_text())["eval_f1"] > 0.8


def test_nlbse24s_test_labels_change_the_score_and_not_the_models(run, sebert_archive):
    weights, scores = [], []
    for shift in (0, 1):
        write_nlbse24(test_shift=shift)
        flags = f"--data_dir data --model_name_or_path {sebert_archive} --separate"
        scores.append(run("issue_types", f"{flags} --learning_rate 0.003 --num_train_epochs 20"))
        weights.append(Path("out/b/model.safetensors").read_bytes())
    assert weights[0] == weights[1] and scores[0]["eval_f1"] > 0.9 > 0.1 > scores[1]["eval_f1"]


def test_the_sebert_protocol_on_nlbse22(run, sebert_archive, trainers):
    write_nlbse22()
    results = run(
        "issue_types", f"--dataset nlbse22 --data_dir data --model_name_or_path {sebert_archive} --sebert_protocol"
    )
    (trainer,) = trainers
    args, optimizer = trainer.args, trainer.optimizer
    assert type(trainer) is Trainer and (len(trainer.train_dataset), len(trainer.eval_dataset)) == (160, 40)
    assert {(group["initial_lr"], group["weight_decay"], group["betas"]) for group in optimizer.param_groups} == {
        (5e-5, 0, (0.9, 0.999))
    }
    assert "adamw" in args.optim and all(parameter.requires_grad for parameter in trainer.model.parameters())
    accuracies = [entry["eval_accuracy"] for entry in trainer.state.log_history if "eval_accuracy" in entry][:-1]
    assert len(accuracies) == 5 and trainer.state.best_metric == max(accuracies) and args.load_best_model_at_end
    assert max(map(len, trainer.train_dataset["input_ids"])) == 128
    assert results["eval_micro_f1"] == pytest.approx(results["eval_accuracy"])
    assert json.loads(Path("out/config.json").read_text())["label2id"] == {"bug": 0, "enhancement": 1, "question": 2}


@pytest.mark.parametrize("model", ["bilstm", "seBERT.tar.gz"])
def test_nlbse22_trains_from_disk(run, sebert_archive, trainers, model):
    write_nlbse22()
    flags = f"--dataset nlbse22 --data_dir data --model_name_or_path {model} {FAST} --per_device_train_batch_size 16"
    assert run("issue_types", flags)["eval_f1"] > 0.9
    assert trainers[0].train_dataset.cache_files and "text" not in trainers[0].train_dataset.column_names
    assert len(LabelReport.load("out-report").rows) == 200


def test_nlbse22_is_read_in_chunks_packed_or_not(monkeypatch):
    monkeypatch.setattr(nlbse, "CHUNK_ROWS", 7)
    write_nlbse22()
    train, test, stored = nlbse.load_nlbse22("data")
    assert (len(train), len(test), stored[0]["text"], len(stored[1]["text"])) == (200, 60, "NULL", nlbse.MAX_CHARACTERS)
    assert stored[2]["text"].startswith("The <!-- red blue green --> ")

    write_nlbse22(train_size=20)
    assert len(nlbse.load_nlbse22("data")[0]) == 20
    path = Path("data/nlbse22/github-labels-top3-803k-test.csv")
    shutil.make_archive(str(path.with_suffix("")), "gztar", path.parent, path.name)
    path.unlink()
    assert nlbse.load_nlbse22("data")[1]["label"].tolist() == test["label"].tolist()


def test_nlbse22s_file_errors_are_named(run):
    with pytest.raises(SystemExit, match=r"Fetch https://.*803k-train.tar.gz"):
        run("issue_types", "--dataset nlbse22 --data_dir data")
    write_nlbse22()
    path = Path("data/nlbse22/github-labels-top3-803k-test.csv")
    path.write_text(path.read_text().replace("question", "wontfix"))
    with pytest.raises(SystemExit, match=r"test.csv: row \d+ has the label 'wontfix'"):
        run("issue_types", "--dataset nlbse22 --data_dir data")


def write_custom_issues(size=150):
    rows = create_text_dataset(size).to_pandas()
    rows.assign(label=np.array(["bug", "enhancement", "question"])[rows["label"]])[["text", "label"]].to_csv(
        "custom.csv"
    )
    return "--train_file custom.csv --model_name_or_path models/seBERT"


def test_the_ngram_model_is_scored_saved_and_used_by_the_command(run, sebert_archive):
    # At this rate the network learns nothing, so all that is right comes from the n-grams.
    flags = f"{write_custom_issues()} --learning_rate 0 --refit_head false"
    assert run("issue_types", f"{flags} --ngram_share 0")["eval_accuracy"] < 0.6
    assert json.loads(Path("out/config.json").read_text())["model_type"] == "bert"
    assert run("issue_types", flags)["eval_accuracy"] > 0.7
    assert "n-grams" in Path("out/README.md").read_text()
    main(["predict", "out", "custom.csv", "--output", "predicted.csv"])
    assert (pd.read_csv("predicted.csv")["predicted_label"] == pd.read_csv("custom.csv")["label"]).mean() > 0.8


def test_the_ngram_model_sees_no_flagged_validation_or_test_row(run, sebert_archive, trainers, monkeypatch):
    seen, blend = [], training.blend_with_ngrams
    monkeypatch.setattr(training, "blend_with_ngrams", lambda *parts: seen.extend(parts[1:4]) or blend(*parts))
    run("issue_types", f"{write_custom_issues()} {FAST} --eval_strategy epoch --class_prior balanced")
    (token_ids, labels, weights), kept = seen, trainers[0].clean_dataset[:]
    assert token_ids == kept["input_ids"] and labels.tolist() == kept["label"]
    assert len(labels) < len(trainers[0].train_dataset) and np.bincount(labels, weights).std() < 1e-6


def test_a_large_set_gets_no_ngram_model(run, sebert_archive, monkeypatch, capsys):
    monkeypatch.setattr(training, "MAX_NGRAM_ROWS", 100)
    run("issue_types", write_custom_issues())
    assert "No n-gram model" in capsys.readouterr().err
    assert json.loads(Path("out/config.json").read_text())["model_type"] == "bert"
    with pytest.raises(SystemExit, match="from 0 to 1"):
        run("issue_types", f"{write_custom_issues()} --ngram_share 50")


def test_a_tokenizer_skips_markup_after_a_reload_too():
    plain = get_tokenizer()
    plain.save_pretrained("plain")
    marked = AutoTokenizer.from_pretrained("plain")
    # Such a token is in the vocabulary of sentence-transformers' MPNet.
    marked.add_tokens([transformers.AddedToken("<odd>", normalized=True)])
    add_markup_rules(marked).save_pretrained("skipping")
    text = "### Red <!-- blue\nnavy --> <b>rose</b> ```\ngreen\n``` `ruby` ```lime```"
    assert AutoTokenizer.from_pretrained("skipping")(text) == plain("red rose ruby")


@pytest.mark.parametrize("config", [transformers.BertConfig, transformers.MPNetConfig, transformers.LlamaConfig])
def test_the_backward_pass_stops_at_frozen_layers(config):
    model = AutoModelForSequenceClassification.from_config(config(**SMALL | TEXT | {"num_hidden_layers": 4}))
    freeze_lower_layers(model, 0.5)
    states = model(torch.tensor([[2, 5, 6]]), output_hidden_states=True).hidden_states
    assert [state.requires_grad for state in states] == [False, False, False, True, True]


def test_a_model_without_layers_is_not_frozen():
    freeze_lower_layers(model := create_model("bilstm"), 0.5)
    assert all(parameter.requires_grad for parameter in model.parameters())
