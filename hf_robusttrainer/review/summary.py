"""The sentences of a report's summary. The command and the page print them, so they name no Python method."""

from dataclasses import dataclass

import pandas as pd

from ..detection.estimates import Estimate
from ..detection.sampling import MIN_SAMPLED_EXAMPLES

# A check pays if it is expected to correct the predicted labels of this many other rows.
MIN_PAYING_GAIN = 0.5
# Within this factor of `MIN_PAYING_GAIN`, the estimate of the gain is too noisy to advise either way.
GAIN_MARGIN_FACTOR = 2.0
MAX_LISTED_SOURCES = 8


def format_headline(
    flagged_count: int, label_count: int, estimate: Estimate | None, row_counts: tuple[int, int] | None = None
) -> str:
    """Return the summary's first sentences. `row_counts` has the flagged and the labelled rows, if they differ."""
    if not label_count:
        return "The data has no labels of its own."
    sentence = f"The model disputes {flagged_count:,} of {label_count:,} labels ({flagged_count / label_count:.1%})"
    if row_counts and row_counts[1] < label_count:
        sentence += f", in {row_counts[0]:,} of {row_counts[1]:,} rows"
    if estimate is None:
        return f"{sentence}. Far more can be wrong, since consistent mistakes look like signal."
    return (
        f"{sentence}. Going by checked rows, {estimate.rate:.1%} of the labels were wrong before the review "
        f"(90% interval: {estimate.low:.1%} to {estimate.high:.1%})."
    )


def describe_sources(sources: pd.DataFrame, is_numeric: bool = False) -> str:
    """Return a line for each of the largest sources in the frame of `LabelReport.sources`."""
    lines, metric_name = ["Label sources:"], "explained variance" if is_numeric else "accuracy"
    for source in sources.nlargest(MAX_LISTED_SOURCES, "annotation_count").sort_index().to_dict("records"):
        parts = [f"{source['annotation_count']:,} labels"]
        if pd.notna(source["accuracy"]):
            interval = f"{source['accuracy_low']:.0%} to {source['accuracy_high']:.0%}"
            parts.append(f"estimated {metric_name} {source['accuracy']:.0%} ({interval})")
        by_class = source["class_accuracy"]
        if len(by_class) > 1:
            weakest_class = min(by_class, key=by_class.get)
            parts.append(f"lowest on {weakest_class!r} ({by_class[weakest_class]:.0%})")
        if pd.notna(source["agreement"]):
            parts.append(f"agreement with the others {source['agreement']:.0%}")
        warning = "" if source["is_reliable"] else " It is unreliable: no better than chance."
        lines.append(f"  {source['source']}: {', '.join(parts)}.{warning}")
    if len(sources) > MAX_LISTED_SOURCES:
        lines.append(f"  ... and {len(sources) - MAX_LISTED_SOURCES:,} smaller sources.")
    return "\n".join(lines)


@dataclass(frozen=True)
class Progress:
    """The state of a review. Printing it gives the advice.

    Args:
        checked (`int`): The number of verified rows.
        corrected (`int`): How many of them are known to have had a wrong label.
        wrong_left (`tuple`, *optional*): The wrong labels among the other rows, with a 90% interval.
        gain (`float`, *optional*): How many other rows' predicted labels one more check is expected to correct.
        unknown_count (`int`): The verified rows whose earlier label is not known, or that had none.
        sampled_count (`int`): The verified rows that count for the noise estimate.
        has_original_labels (`bool`): Whether any row had a label before the review.
    """

    checked: int
    corrected: int
    wrong_left: tuple[int, int, int] | None = None
    gain: float | None = None
    unknown_count: int = 0
    sampled_count: int = 0
    has_original_labels: bool = True

    @property
    def is_paying(self) -> bool:
        """Whether more checks are expected to improve the labels of other rows."""
        return self.gain is None or self.gain >= MIN_PAYING_GAIN

    def _describe_checks(self) -> str:
        if not self.checked:
            return ""
        if not self.unknown_count:
            return f"Rows checked: {self.checked:,}, of which {self.corrected:,} had a wrong label."
        known_count = self.checked - self.unknown_count
        if not known_count:
            return f"Rows checked: {self.checked:,}, with no earlier label to compare."
        return (
            f"Rows checked: {self.checked:,}. Of the {known_count:,} with an earlier label to compare, "
            f"{self.corrected:,} had a wrong one."
        )

    def _describe_advice(self) -> str:
        if not self.has_original_labels:
            return "The review queue offers the most informative rows to label."
        if self.wrong_left is None:
            advice = "To find out how many labels are wrong in all, check about 100 rows of the review queue."
            if self.checked and self.sampled_count < MIN_SAMPLED_EXAMPLES:
                advice += (
                    f" An estimate needs {MIN_SAMPLED_EXAMPLES} labelled rows from the queue (a random sample), "
                    f"and has {self.sampled_count}."
                )
            return advice
        count, low, high = self.wrong_left
        estimate = f"Wrong labels left: about {count:,} ({low:,} to {high:,})."
        if self.gain is None:
            return estimate
        if self.gain >= MIN_PAYING_GAIN * GAIN_MARGIN_FACTOR:
            return f"{estimate} More checks still pay: each puts about {self.gain:.1f} other rows right."
        if self.gain < MIN_PAYING_GAIN / GAIN_MARGIN_FACTOR:
            return f"{estimate} More checks teach little now: train, or go on with the top suspects."
        return f"{estimate} Each further check puts about {self.gain:.1f} other rows right."

    def __str__(self) -> str:
        return f"{self._describe_checks()} {self._describe_advice()}".strip()
