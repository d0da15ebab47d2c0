"""What an annotation run ends with: its counts, the source's agreement and reliability, and the tokens used."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ..annotations.llm.backend import RequestError, Usage
from ..annotations.store import Annotation
from ..detection.reliability import is_source_reliable
from .report_data import ReportData


class StopReason(Enum):
    MAX_ROWS = auto()
    NO_ROWS_LEFT = auto()
    UNINFORMATIVE = auto()


@dataclass(frozen=True)
class AnnotationSummary:
    """The counts cover all runs of `source` on a report. `errors` and `usage` cover only the last run."""

    source: str
    answer_count: int
    abstention_count: int
    earlier_count: int
    compared_count: int
    agreement_count: int
    is_reliable: bool
    errors: Sequence[RequestError]
    usage: Usage | None
    stop_reason: StopReason

    def __str__(self) -> str:
        lines = [self._describe_counts(), *self._describe_quality()]
        if self.errors:
            lines.append(f"Rows without a usable reply: {len(self.errors):,}. Last error: {self.errors[-1]}")
        if self.usage is not None:
            lines.append(
                f"Tokens: {self.usage.prompt_tokens:,} in and {self.usage.completion_tokens:,} out, "
                f"in {self.usage.request_count:,} requests. Answers from the cache: {self.usage.cached_count:,}."
            )
        return "\n".join(lines)

    def _describe_counts(self) -> str:
        sentences = [f"{self.source} labelled {self.answer_count:,} rows and abstained on {self.abstention_count:,}."]
        is_unchanged = self.earlier_count == self.answer_count + self.abstention_count
        if self.earlier_count:
            sentences.append(f"Of these, {self.earlier_count:,} are from earlier runs.")
        if self.stop_reason is StopReason.UNINFORMATIVE:
            sentences.append("It was stopped early, because more answers are unlikely to improve the labels.")
        elif self.stop_reason is StopReason.NO_ROWS_LEFT:
            sentences.append("No row is left to label.")
        elif is_unchanged and not self.errors:
            sentences.append("To label more, raise max_rows.")
        return " ".join(sentences)

    def _describe_quality(self) -> list[str]:
        lines = []
        if self.compared_count:
            lines.append(
                f"It agrees with {self.agreement_count:,} of {self.compared_count:,} labels "
                f"({self.agreement_count / self.compared_count:.0%}), on rows selected as uncertain."
            )
        if not self.is_reliable:
            lines.append(
                "This source is unreliable: its answers cannot be distinguished from chance, and get little weight. "
                "Describe the classes, or use a stronger model."
            )
        return lines


def build_summary(
    report: ReportData,
    annotations: Sequence[Annotation],
    source: str,
    earlier_count: int,
    errors: Sequence[RequestError],
    usage: Usage | None,
    stop_reason: StopReason,
) -> AnnotationSummary:
    """Summarize `annotations`, which are all those of `source`. `report` includes them."""
    answers = {item.example_index: item.label for item in annotations if item.label is not None}
    labels = report.label_table.get_answers(list(answers), "label")
    agreements = [label == answer for label, answer in zip(labels, answers.values(), strict=True) if label is not None]
    assert report.label_model is not None
    return AnnotationSummary(
        source=source,
        answer_count=len(answers),
        abstention_count=len(annotations) - len(answers),
        earlier_count=earlier_count,
        compared_count=len(agreements),
        agreement_count=sum(agreements),
        is_reliable=is_source_reliable(report.label_model, source),
        errors=errors,
        usage=usage,
        stop_reason=stop_reason,
    )
