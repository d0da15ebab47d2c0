"""The CPU time of `report.annotate` itself on a large report, with an annotator that answers immediately."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from hf_robusttrainer import LabelReport, LLMAnnotator
from hf_robusttrainer.review.annotate import Annotator

from .annotate import ANSWER_COUNT, Experiment, build_dataset, build_trainer
from .chat_server import build_answer, serve_chat
from .results import RESULTS_DIR, append_result
from .tasks import BERT_TINY

ANSWERS_PER_SECOND = 20
TITLE_LENGTH, NOISE_RATE = 60, 0.2


def generate_rows(data_dir: str, row_count: int) -> pd.DataFrame:
    """Each text joins the beginnings of two AG News articles of one class."""
    articles = pd.read_csv(Path(data_dir, "sources", "ag_news_sources.csv"))
    generator = np.random.default_rng(0)
    rows = articles.sample(row_count, replace=True, random_state=generator, ignore_index=True)
    titles = rows["text"].str[:TITLE_LENGTH]
    other_titles = titles.groupby(rows["true_label"]).transform(generator.permutation)
    random_labels = generator.permutation(rows["true_label"])
    noisy_labels = rows["true_label"].where(generator.random(row_count) > NOISE_RATE, random_labels)
    return rows.assign(text=titles + " " + other_titles, noisy_label=noisy_labels)


def measure_cpu_seconds(report_dir: Path, annotator: Annotator) -> float:
    report = LabelReport.load(report_dir)
    with tempfile.TemporaryDirectory() as directory:
        start = time.process_time()
        report.annotate(
            annotator, ANSWER_COUNT, "m", decisions_path=f"{directory}/decisions.json", early_stopping=False
        )
        return time.process_time() - start


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", required=True, help="holds sources/: see docs/annotate.md")
    parser.add_argument("--row_count", type=int, default=100_000)
    parser.add_argument("--output_dir", type=Path, default=Path("out"), help="keeps the report for later calls")
    parser.add_argument("--results", type=Path, default=RESULTS_DIR / "annotate_time.jsonl")
    args = parser.parse_args(argv)

    torch.set_num_threads(1)
    rows, report_dir = generate_rows(args.data_dir, args.row_count), args.output_dir / f"annotate-{args.row_count}"
    if not report_dir.exists():
        experiment = Experiment(rows, rows, sorted(rows["true_label"].unique()), BERT_TINY, 1e-3, seed=0)
        with tempfile.TemporaryDirectory() as directory:
            trainer = build_trainer(experiment, build_dataset(experiment, rows, "noisy_label"), True, directory)
            trainer.audit().save(report_dir)
    answers = dict(zip(rows["text"], rows["true_label"], strict=True))
    loop_seconds = measure_cpu_seconds(report_dir, lambda texts: [answers[text] for text in texts])
    with (
        tempfile.TemporaryDirectory() as cache_dir,
        serve_chat(lambda request: build_answer(answers[request.text])) as server,
    ):
        total_seconds = measure_cpu_seconds(report_dir, LLMAnnotator("m", server.base_url, cache_dir=cache_dir))
    result = {
        "row_count": args.row_count,
        "loop_seconds": loop_seconds,
        "seconds_with_client_and_server": total_seconds,
        "loop_fraction": loop_seconds / (loop_seconds + ANSWER_COUNT / ANSWERS_PER_SECOND),
    }
    append_result(args.results, result)
    print(result)


if __name__ == "__main__":
    main()
