import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer

from hf_robusttrainer import LabelReport
from hf_robusttrainer.data import public
from hf_robusttrainer.data.demo import demo_files, demo_issues

from .support import create_text_dataset


def write_herzig(directory):
    issues = demo_issues(size=600)
    rows = pd.DataFrame({"SUMMARY": issues["text"], "TYPE": issues["label"].str.upper()})
    rows["CLASSIFIED"] = issues["verified_label"].str.upper()
    Path(directory).mkdir(parents=True)
    with zipfile.ZipFile(Path(directory, "datasets.zip"), "w") as archive:
        for number, project in enumerate(("http", "jack", "lucene")):
            archive.writestr(f"datasets/exp1/bug_{project}.csv", rows[number::3].to_csv())


def test_brc_trains_on_the_trackers_labels_and_tests_on_verified_ones(run):
    write_herzig("data/herzig")
    results = run("brc", "--data_dir data --folds 2 --num_train_epochs 6 --per_device_train_batch_size 16")
    # A fifth of the tracker's labels are wrong, so this score is out of reach against them.
    assert results["eval_mcc"] > 0.8
    assert {"eval_f1", "eval_g_measure", "eval_auc", "eval_balanced_accuracy"} < set(results)
    assert results["eval_mcc"] == pytest.approx(pd.read_csv("out/split_results.csv")["eval_mcc"].mean())
    assert 40 < LabelReport.load("out-report").to_pandas()["flagged"].sum() < 80
    assert not list(Path("out").glob("_*"))
    assert "text" in LabelReport.load("out-report").rows and Path("out-report/_review.html").exists()


def test_data_is_downloaded_once_and_a_failure_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setattr(public, "cached_assets_path", lambda name: tmp_path / "cache")
    monkeypatch.setattr(public, "GITHUB_FILES", (tmp_path / "remote").as_uri())
    with pytest.raises(public.DataUnavailableError, match=r"datasets.zip.*save it as.*--dataset demo"):
        public.load_herzig()
    with pytest.raises(public.DataUnavailableError, match=r"Fetch .*datasets.zip and save it there"):
        public.load_herzig("empty")
    write_herzig(Path("remote", public.HERZIG.location))
    assert len(public.load_herzig()) == 600
    shutil.rmtree("remote")
    assert len(public.load_herzig()) == 600


def test_brc_with_a_users_file_and_seberts_archive(run, sebert_archive):
    rows = create_text_dataset(200).to_pandas().rename(columns={"truth": "verified_label"})
    rows.loc[150, "text"] += " very" * 300
    rows.assign(text=rows["text"].str.upper())[["text", "label", "verified_label"]].to_csv("rows.csv")
    flags = f"--train_file rows.csv --model_name_or_path {sebert_archive} --max_length 512"
    results = run("brc", f"{flags} --learning_rate 0.003 --num_train_epochs 16")
    assert results["eval_accuracy"] > 0.8 and results["eval_auc"] > 0.95
    assert AutoTokenizer.from_pretrained("out").model_max_length == 128
    positions = AutoModelForSequenceClassification.from_pretrained("out").bert.embeddings.position_embeddings.weight
    shipped = torch.load("models/seBERT/pytorch_model.bin")["bert.embeddings.position_embeddings.weight"]
    assert torch.cosine_similarity(positions[20:], shipped[20:]).mean() > 0.3


def test_an_epoch_is_never_chosen_by_the_test_rows(run, monkeypatch):
    sizes, evaluate = [], Trainer.evaluate

    def record_size(self, eval_dataset=None, **options):
        sizes.append(len(eval_dataset or self.eval_dataset))
        return evaluate(self, eval_dataset, **options)

    monkeypatch.setattr(Trainer, "evaluate", record_size)
    run("brc", "--dataset demo --plain --num_train_epochs 1 --eval_strategy epoch --per_device_eval_batch_size 200")
    assert sizes == [135, 150] and not Path("out-report").exists()


def test_sdp_holds_out_each_project_of_a_users_table(run):
    files = demo_files(900).assign(constant=1, path="a.c")
    files.loc[::7, "metric_0"] = None
    files.to_csv("files.csv", index=False)
    with pytest.raises(SystemExit, match="column 'path' is not numeric"):
        run("sdp", "--train_file files.csv")
    results = run("sdp", "--train_file files.csv --ignore_columns path --per_device_train_batch_size 64")
    assert results["eval_g_measure"] > 0.8 and len(pd.read_csv("out/split_results.csv")) == 3
    model = AutoModelForSequenceClassification.from_pretrained("out")
    raw = torch.tensor(files[model.config.feature_names].to_numpy(), dtype=torch.float32)
    assert (model(raw).logits.argmax(1).numpy() == files["verified_label"].cat.codes).mean() > 0.8
