"""`apply` after a real audit: stored settings, the consensus, and tagged sentences."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from datasets import Dataset

from hf_robusttrainer import Decisions, LabelReport
from hf_robusttrainer.annotations.identity import compute_fingerprints
from hf_robusttrainer.backbones import text_model
from hf_robusttrainer.data.demo import demo_issues
from robusttrainer.__main__ import main

from .support import create_model


def run_audit(name, texts, *flags):
    tokenizer = text_model("bilstm", texts, "ab")[1]
    torch.manual_seed(0)
    create_model("bert", vocab_size=len(tokenizer), initializer_range=0.3).bert.save_pretrained("encoder")
    tokenizer.save_pretrained("encoder")
    main(["audit", name, "--model_name_or_path", "encoder", "--use_cpu", *flags])
    return LabelReport.load("audit")


def test_flags_come_from_the_decisions():
    issues = demo_issues(num_classes=3, size=90)
    frame = pd.DataFrame(
        {"text": "unused", "Résumé": issues["text"], "label": "p1", "Type": issues["label"].astype(str)}
    )
    frame.to_csv("rows.csv", index=False, encoding="cp1252")
    flags = ["--text_columns", "Résumé", "--label_column", "Type", "--encoding", "cp1252"]
    report = run_audit("rows.csv", issues["text"], *flags, "--classes", "bug", "enhancement")
    index = frame.index[frame["Type"] != "question"][-1]
    report.decide({len(report.rows) - 1: None}).save("decisions.json")
    main(["apply", "rows.csv", "--decisions", "decisions.json", "--output", "new.csv"])
    frame.loc[index, "Type"] = None
    assert pd.read_csv("new.csv", encoding="cp1252").equals(frame)


def test_consensus_of_one_row_for_each_vote():
    issues, generator = demo_issues(size=120), np.random.default_rng(0)
    true_labels = issues["verified_label"].astype(str)
    flipped_labels = true_labels.map({"bug": "enhancement", "enhancement": "bug"})
    frames = [
        pd.DataFrame({"id": issues.index, "text": issues["text"], "worker": worker}).assign(
            label=true_labels.mask(generator.random(len(issues)) < error_rate, flipped_labels)
        )
        for worker, error_rate in {"ann": 0.05, "bob": 0.1, "cy": 0.3, "di": 0.3}.items()
    ]
    votes = pd.concat(frames, ignore_index=True)
    votes.to_csv("votes.csv", index=False)
    report = run_audit("votes.csv", issues["text"], "--annotator_column", "worker")
    report.decide({0: flipped_labels[0], 1: None}).save("audit/decisions.json")
    main(["apply", "votes.csv", "--consensus", "audit", "--output", "new.csv"])
    written = pd.read_csv("new.csv")
    assert written.drop(columns="consensus_label").equals(votes)
    assert written.groupby("id")["consensus_label"].nunique(dropna=False).eq(1).all()
    consensus = written["consensus_label"][: len(issues)]
    assert consensus[0] == flipped_labels[0] and pd.isna(consensus[1]) and consensus[2:].notna().all()
    assert (consensus == true_labels)[2:].mean() > 0.95


SENTENCES = [["Love", "\ufe0f", "Taylor", "Swift"], ["in", "London"], ["spam"], ["Oslo"]]


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.parquet", "rows.csv"])
def test_token_decisions_apply_to_the_tagged_file(name, capsys):
    def save_sentences(path, tags):
        frame = pd.DataFrame({"id": range(4), "tokens": SENTENCES, "ner_tags": tags})
        writers = {".parquet": frame.to_parquet, ".csv": frame.to_csv}
        writers[".jsonl"] = lambda path: frame.to_json(path, orient="records", lines=True)
        writers[Path(path).suffix](path)

    save_sentences(name, [["O", "O", "O", "O"], ["O", "B-LOC"], ["O"], None])
    save_sentences(f"expected-{name}", [["O", "O", "B-PER", "I-PER"], ["O", "B-LOC"], None, None])
    fingerprints = compute_fingerprints(Dataset.from_dict({"tokens": SENTENCES}), ["tokens"])
    # The tokenizer drops the second word, so the review has no tag for it.
    entries = [
        {"row": 0, "was": ["O", "O", "O"], "label": ["O", "B-PER", "I-PER"], "word_indices": [0, 2, 3]},
        {"row": 2, "was": ["O"], "label": None},
    ]
    entries = [entry | {"fingerprint": f"{fingerprints[entry['row']]:016x}"} for entry in entries]
    Decisions(["O", "B-LOC", "B-PER", "I-PER"], ["tokens"], entries, task="tokens").save("decisions.json")
    main(["apply", name, "--decisions", "decisions.json", "--output", f"new-{name}"])
    if name.endswith(".parquet"):
        assert pd.read_parquet(f"new-{name}").to_json() == pd.read_parquet(f"expected-{name}").to_json()
    else:
        assert Path(f"new-{name}").read_text() == Path(f"expected-{name}").read_text()
    assert "1  O -> B-PER" in capsys.readouterr().out


def test_model_answers_reach_the_file_only_through_the_consensus(capsys):
    issues = demo_issues(size=150).drop_duplicates("text", ignore_index=True)
    issues[["text", "label"]].to_csv("rows.csv", index=False)
    true_labels = dict(zip(issues["text"], issues["verified_label"], strict=True))
    report = run_audit("rows.csv", issues["text"])
    decisions = report.annotate(lambda texts: [true_labels[text] for text in texts], max_rows=150, source="model")
    decisions.save("audit/decisions.json")
    main(["apply", "rows.csv", "--decisions", "audit/decisions.json", "--output", "same.csv"])
    assert Path("same.csv").read_text() == Path("rows.csv").read_text()
    assert "pass --consensus REPORT_DIR" in capsys.readouterr().out
    main(["apply", "rows.csv", "--consensus", "audit", "--output", "new.csv"])
    written = pd.read_csv("new.csv")
    assert written["label"].tolist() == issues["label"].tolist()
    accuracies = written[["label", "consensus_label"]].eq(issues["verified_label"].astype(str), axis=0).mean()
    assert accuracies["consensus_label"] > accuracies["label"] + 0.1


def test_apply_needs_decisions_or_a_report():
    Path("rows.csv").write_text("text,label\na,x\nb,y\n")
    with pytest.raises(SystemExit, match=r"--decisions.*--consensus"):
        main(["apply", "rows.csv", "--output", "new.csv"])
