"""Injected duplicates and outliers in real texts: `audit()` against cleanlab's Datalab, from file to report."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from cleanlab import Datalab
from datasets import Dataset
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, TrainingArguments, set_seed

from hf_robusttrainer import LabelReport, RobustTrainer
from hf_robusttrainer.detection.duplicates import find_text_duplicates
from hf_robusttrainer.training.inspection.inspector import DataInspector

from .results import RESULTS_DIR, append_result
from .scale import build_table_trainer
from .tasks import BERT_TINY

DATASET_FILES = {"banking77": "banking77.csv", "noisyag": "noisyag_med.csv", "tidev": "tidev_titles.csv"}
OUTLIER_SOURCE_FILES = [*DATASET_FILES.values(), "goemotions.csv", "trec_weak.csv"]
ROW_COUNT, DUPLICATE_COUNT, OUTLIER_COUNT = 5000, 100, 50
BATCH_SIZE, MAX_LENGTH = 64, 128
EDITS = ("none", "case and punctuation", "typo", "word dropped", "word added")


def _apply_edit(text: str, edit: str, rng: np.random.Generator) -> str:
    words = text.split()
    position = rng.integers(len(words))
    if edit == "case and punctuation":
        return text.upper().rstrip(".?!") + "!!"
    if edit == "typo":
        letter_index = rng.integers(len(words[position]))
        words[position] = (
            words[position][:letter_index] + rng.choice(list("aeinrst")) + words[position][letter_index + 1 :]
        )
    elif edit == "word dropped" and len(words) > 1:
        del words[position]
    elif edit == "word added":
        words.insert(position, rng.choice(["please", "again", "also", "now", "really"]))
    return text if edit == "none" else " ".join(words)


def inject_issues(data_dir: Path, name: str, run: int) -> pd.DataFrame:
    """Return distinct real rows, edited duplicates of some, and rows of the other datasets with random labels."""
    rng, source = np.random.default_rng(run), pd.read_csv(data_dir / "text" / DATASET_FILES[name])
    source = source.assign(label=source.filter(like="label").iloc[:, 0])[["text", "label"]].dropna()
    rows = source[~source["text"].str.casefold().str.strip().duplicated()].sample(ROW_COUNT, random_state=rng)
    rows = rows.assign(duplicate=np.arange(ROW_COUNT) < DUPLICATE_COUNT, outlier=False)
    edits = np.resize(EDITS, DUPLICATE_COUNT)
    duplicates = rows[:DUPLICATE_COUNT].assign(
        text=[_apply_edit(*pair, rng) for pair in zip(rows["text"], edits, strict=False)]
    )
    others = [
        pd.read_csv(data_dir / "text" / file)["text"].dropna()
        for file in OUTLIER_SOURCE_FILES
        if file != DATASET_FILES[name]
    ]
    texts = [rng.choice(others[index % len(others)].to_numpy()) for index in range(OUTLIER_COUNT)]
    outliers = rows.sample(OUTLIER_COUNT, random_state=rng).assign(text=texts, duplicate=False, outlier=True)
    return pd.concat([rows, duplicates, outliers]).sample(frac=1, random_state=rng, ignore_index=True)


def build_text_trainer(file: Path) -> RobustTrainer:
    rows, tokenizer = pd.read_csv(file), AutoTokenizer.from_pretrained(BERT_TINY)
    labels, names = pd.factorize(rows["label"])
    tokens = tokenizer(rows["text"].tolist(), truncation=True, max_length=MAX_LENGTH)
    dataset = Dataset.from_dict({"text": rows["text"], "label": labels, **tokens})
    model = AutoModelForSequenceClassification.from_pretrained(BERT_TINY, num_labels=len(names))
    args = TrainingArguments(str(file.parent), per_device_eval_batch_size=BATCH_SIZE, use_cpu=True, disable_tqdm=True)
    return RobustTrainer(model, args, train_dataset=dataset, processing_class=tokenizer)


def time_audit(build: Callable[[], RobustTrainer]) -> tuple[LabelReport, dict[str, float]]:
    """Return the report, its total CPU seconds, and those spent on duplicates and outliers."""
    columns, timestamps = vars(DataInspector)["columns"], [time.process_time()]

    def compute_timed(
        inspector: DataInspector, compute: Callable[[DataInspector], pd.DataFrame] = columns.func
    ) -> pd.DataFrame:
        timestamps.append(time.process_time())
        detected = compute(inspector)
        timestamps.append(time.process_time())
        return detected

    with mock.patch.object(columns, "func", compute_timed):
        report = build().audit()
    return report, {"seconds": time.process_time() - timestamps[0], "check_seconds": timestamps[2] - timestamps[1]}


def compute_mean_embeddings(texts: pd.Series) -> np.ndarray:
    """Mean-pool the last hidden states, in batches sorted by length as in `audit()`."""
    tokenizer, model = AutoTokenizer.from_pretrained(BERT_TINY), AutoModel.from_pretrained(BERT_TINY)
    ids = tokenizer(texts.tolist(), truncation=True, max_length=MAX_LENGTH)["input_ids"]
    features = torch.empty(len(ids), model.config.hidden_size)
    with torch.no_grad():
        for rows in torch.tensor([*map(len, ids)]).argsort().split(BATCH_SIZE):
            batch = tokenizer.pad({"input_ids": [ids[row] for row in rows.tolist()]}, return_tensors="pt")
            mask = batch["attention_mask"][..., None]
            features[rows] = (model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
    return features.numpy()


def run_datalab(file: Path, features: np.ndarray | None = None) -> pd.DataFrame:
    """Run only the checks that `audit()` also has, with their default settings."""
    rows = pd.read_csv(file)
    lab = Datalab(rows, label_name="label", verbosity=0)
    checks: dict[str, dict[str, float]] = {"label": {}, "outlier": {}, "near_duplicate": {}}
    lab.find_issues(
        features=compute_mean_embeddings(rows["text"]) if features is None else features, issue_types=checks
    )
    return lab.get_issues().rename(columns={"is_near_duplicate_issue": "duplicate", "is_outlier_issue": "outlier"})


def compute_metrics(detected: pd.DataFrame, truth: pd.DataFrame) -> dict[str, float]:
    """Return precision and recall. Only injected issues count as true positives."""
    return {
        f"{issue_type}_{name}": float((detected[issue_type] & truth[issue_type]).sum() / max(1, base[issue_type].sum()))
        for issue_type in ("duplicate", "outlier")
        for name, base in (("precision", detected), ("recall", truth))
    }


def compare_methods(rows: pd.DataFrame, file: Path) -> dict[str, dict[str, float]]:
    rows[["text", "label"]].to_csv(file, index=False)
    report, times = time_audit(lambda: build_text_trainer(file))
    start, datalab_issues, end = time.process_time(), run_datalab(file), time.process_time()
    audit_issues = report.rows.assign(duplicate=report.rows["duplicate_of"].notna())
    assert report.detector_outputs is not None
    return {
        "audit": compute_metrics(audit_issues, rows) | times,
        "datalab": compute_metrics(datalab_issues, rows) | {"seconds": end - start},
        "datalab_on_embedding": compute_metrics(
            run_datalab(file, report.detector_outputs.embedding.float().numpy()), rows
        ),
    }


def measure_growth(data_dir: Path, rows: int) -> dict[str, float]:
    """Time the audit of a generated table, and the duplicate search among texts spliced from real titles."""
    trainer = build_table_trainer(rows)
    times = time_audit(lambda: trainer)[1]
    words, rng = pd.read_csv(data_dir / "text" / DATASET_FILES["tidev"])["text"].str.split(), np.random.default_rng(0)
    halves = [
        words.str[part].str.join(" ").sample(rows, replace=True, random_state=rng, ignore_index=True)
        for part in (slice(5), slice(5, None))
    ]
    texts, start = halves[0] + " " + halves[1], time.process_time()
    find_text_duplicates(texts)
    return times | {"text_seconds": time.process_time() - start}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=DATASET_FILES, default=list(DATASET_FILES))
    parser.add_argument("--runs", nargs="+", type=int, default=[0, 1, 2], help="tune on 100 and above")
    parser.add_argument("--rows", nargs="+", type=int, help="only time the checks, on these numbers of generated rows")
    parser.add_argument("--results_dir", type=Path, default=RESULTS_DIR)
    flags = parser.parse_args(argv)
    if flags.rows:
        for rows in flags.rows:
            append_result(
                flags.results_dir / "faults_growth.jsonl", {"rows": rows, **measure_growth(flags.data_dir, rows)}
            )
        return
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "rows.csv")
        # A warm-up keeps lazy imports out of the timings.
        compare_methods(inject_issues(flags.data_dir, flags.sets[0], 0)[:300], file)
        for name in flags.sets:
            for run in flags.runs:
                set_seed(run)
                for method, metrics in compare_methods(inject_issues(flags.data_dir, name, run), file).items():
                    append_result(
                        flags.results_dir / "faults.jsonl", {"task": name, "run": run, "method": method, **metrics}
                    )


if __name__ == "__main__":
    main()
