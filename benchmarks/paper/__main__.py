"""Rerun one of the paper's experiments."""

import argparse

from ..formatting import format_markdown_table
from .experiments import Experiments
from .protocol import FULL, MIDDLE, SHORT

NAMES = ("effectiveness", "statistics", "ablations", "features", "times", "first_fold")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.paper", description=__doc__)
    summaries = " ".join(f"{name}: {getattr(Experiments, name).__doc__}" for name in NAMES)
    parser.add_argument("experiment", choices=NAMES, help=summaries)
    parser.add_argument("--data_dir", required=True, help="holds herzig/ and yatish/: see docs/benchmarks.md")
    parser.add_argument("--full", action="store_true", help="the paper's protocol: 200 epochs and 10 repeats")
    parser.add_argument("--middle", action="store_true", help="the same with 60 epochs")
    flags = parser.parse_args(argv)
    for table in getattr(
        Experiments(FULL if flags.full else MIDDLE if flags.middle else SHORT, flags.data_dir), flags.experiment
    )():
        print(format_markdown_table(table), end="\n\n")


if __name__ == "__main__":
    main()
