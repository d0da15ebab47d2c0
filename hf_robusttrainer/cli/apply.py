"""`robusttrainer apply`."""

from argparse import Namespace
from collections import Counter
from pathlib import Path

from ..annotations.decisions import Decisions
from ..data.rewriting.edit import Changes
from ..data.tables import get_format_suffixes
from ..review.report import LabelReport
from ..tasks import get_task
from ..tasks.base.relabeler import Relabeler
from .apply_examples import apply_to_examples
from .apply_tags import apply_to_tags
from .output import validate_output_path
from .settings import restore_settings
from .terminal import print_message

MAX_LISTED_CHANGES = 10


def _describe_changes(changes: Changes, row_count: int, relabeler: type[Relabeler]) -> str:
    corrections = [(old, new) for old, new in changes.values() if new is not None]
    counts = Counter(line for old, new in corrections for line in relabeler.describe_change(old, new)).most_common()
    lines = [f"Labels corrected: {len(corrections):,} of {row_count:,}."]
    lines += [f"{count:>7,}  {line}" for line, count in counts[:MAX_LISTED_CHANGES]]
    if other_count := sum(count for _, count in counts[MAX_LISTED_CHANGES:]):
        lines.append(f"{other_count:>7,}  others")
    if discard_count := len(changes) - len(corrections):
        lines.append(f"Rows discarded: {discard_count:,}. They stay in the file without a label.")
    return "\n".join(lines)


def _load_decisions(flags: Namespace) -> list[Decisions]:
    """With `--consensus`, the default is the decisions file in the report's directory."""
    if not flags.decisions and not flags.consensus:
        raise ValueError("Name the decisions to apply with --decisions, or a report's directory with --consensus.")
    paths = flags.decisions or Path(flags.consensus).glob("decisions.json")
    return [Decisions.load(path) for path in paths]


def apply(flags: Namespace) -> None:
    source, output = Path(flags.rows), validate_output_path(flags)
    if not source.is_file():
        raise FileNotFoundError(f"There is no file {source}. Save a Hub dataset as a file, such as Parquet, first.")
    if get_format_suffixes(output) != get_format_suffixes(source):
        suffix = "".join(get_format_suffixes(source))
        raise ValueError(f"The copy has the format of {source}. Name an --output such as corrected{suffix}.")
    decisions, report = _load_decisions(flags), None
    if flags.consensus:
        report = LabelReport.load(flags.consensus)
        report = report.update(*decisions) if decisions else report
        decisions = [report.decide({})]
    flags.task, flags.split, flags.verified_column = decisions[-1].task, None, None
    restore_settings(flags, decisions)
    apply_to_file = apply_to_examples if get_task(flags.task).file_column else apply_to_tags
    result = apply_to_file(flags, decisions, report, output)
    print_message(
        f"Wrote {output}. {_describe_changes(result.changes, result.row_count, get_task(flags.task).relabeler_class)}"
    )
    if result.note:
        print_message(result.note)
    has_model_answers = any(not entry.get("is_human", True) for file in decisions for entry in file.entries)
    if report is None and has_model_answers and get_task(flags.task).file_column:
        print_message(
            "A language model's answers are votes, and were not written. To include them, pass --consensus REPORT_DIR."
        )
