"""A report's tables of label sources: their reliability, their votes, and the disagreements between reviewers."""

from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.stats import beta

from ..annotations.store import AnnotationStore
from ..detection.label_model import LabelModel
from ..detection.reliability import estimate_source_reliability
from ..detection.sampling import QUANTILES
from ..detection.sources import ORIGINAL_LABEL_SOURCE, SourceAnnotations
from ..tasks import LabelTable

NUMERIC_COLUMNS = ("annotation_count", "accuracy", "accuracy_low", "accuracy_high", "agreement", "is_reliable")


def _count_resolved_overlap(store: AnnotationStore, label_table: LabelTable) -> dict[str, np.ndarray]:
    """Return each reviewer's correct labels and all labels on the verified rows that several reviewers answered."""
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for row, resolved in store.resolve_labels().items():
        answers = [item for item in store.get_annotations(row) if item.is_human and not item.is_settlement]
        if len(answers) < 2 or resolved.label is None:
            continue
        for answer in answers:
            if answer.label is not None:
                is_correct = label_table.encode_answer(answer.label) == label_table.encode_answer(resolved.label)
                counts[answer.source] += (is_correct.sum(), len(is_correct))
    return dict(counts)


def _correct_reviewer_lines(table: pd.DataFrame, store: AnnotationStore, label_table: LabelTable) -> pd.DataFrame:
    """Rate reviewers on all rows that they share with another reviewer, and not only on those where they disagree."""
    reviewers = {annotation.source for annotation in store.get_votes() if annotation.is_human}
    overlap_counts = _count_resolved_overlap(store, label_table) if reviewers and not label_table.is_numeric else {}
    lines = table.to_dict("records")
    for line in lines:
        if line["source"] not in reviewers:
            continue
        accuracy = low = high = np.nan
        if line["source"] in overlap_counts:
            correct_count, count = overlap_counts[line["source"]]
            correct_count += line["accuracy"] * line["annotation_count"]
            line["annotation_count"] += int(count)
            accuracy = correct_count / line["annotation_count"]
            # The Jeffreys interval of a binomial proportion.
            low, high = beta.ppf(QUANTILES[::2], correct_count + 0.5, line["annotation_count"] - correct_count + 0.5)
        line |= {"accuracy": accuracy, "accuracy_low": low, "accuracy_high": high}
        line |= {"agreement": np.nan, "is_reliable": True, "class_accuracy": {}}
    return pd.DataFrame(lines, columns=table.columns)


def build_source_table(
    model: LabelModel, label_table: LabelTable, store: AnnotationStore, anonymous: bool
) -> pd.DataFrame:
    """Return the frame of `LabelReport.sources`."""
    reliability = estimate_source_reliability(model)
    class_names = [] if label_table.is_numeric else label_table.names
    class_accuracies = [
        {name: float(value) for name, value in zip(class_names, values, strict=False) if not np.isnan(value)}
        for values in reliability.class_accuracy
    ]
    columns = {name: getattr(reliability, name) for name in NUMERIC_COLUMNS}
    names = list(reliability.names)
    table = pd.DataFrame({"source": names, **columns, "class_accuracy": class_accuracies})
    table = _correct_reviewer_lines(table, store, label_table)
    if anonymous:
        first_index = int(names[:1] == [ORIGINAL_LABEL_SOURCE])
        names[first_index:] = [f"source {number}" for number in range(1, len(names) - first_index + 1)]
    return table.assign(source=names)


def get_source_answers(sources: SourceAnnotations | None, label_table: LabelTable, rows: list[int]) -> list[dict]:
    """Return, for each of `rows`, a dictionary from each source that labels it to its answer."""
    answers: dict[int, dict] = {row: {} for row in rows}
    if sources is not None:
        indices = sources.indices.numpy()
        vote_rows = label_table.table["row"].to_numpy()[indices]
        is_selected = np.isin(vote_rows, rows)
        votes = pd.DataFrame(
            {
                "row": vote_rows[is_selected],
                "source_id": sources.source_ids.numpy()[is_selected],
                "index": indices[is_selected],
                "value": sources.labels.numpy()[is_selected],
            }
        )
        positions, values = votes["index"].to_numpy(), votes["value"].to_numpy()
        for (row, source_id), lines in votes.groupby(["row", "source_id"]).indices.items():
            start, end = label_table.bounds[row : row + 2]
            row_values = np.full(end - start, np.nan if sources.is_numeric else 0, values.dtype)
            row_values[positions[lines] - start] = values[lines]
            answers[row][sources.names[source_id]] = label_table.decode_answer(row_values)
    return [answers[row] for row in rows]


def build_disagreement_table(store: AnnotationStore, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the frame of `LabelReport.disagreements`."""
    annotations = [annotation for _, group in sorted(store.get_disagreements().items()) for annotation in group]
    table = rows.filter(["row", "id", "text"]).iloc[[annotation.example_index for annotation in annotations]]
    return table.reset_index(drop=True).assign(
        source=[annotation.source for annotation in annotations],
        label=pd.Series([annotation.label for annotation in annotations], dtype=object),
    )
