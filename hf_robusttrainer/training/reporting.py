"""Building a `LabelReport` from the state of a run."""

from dataclasses import replace
from typing import Any

import datasets
import numpy as np
import pandas as pd
import torch

from ..annotations.columns import BEFORE_REVIEW_COLUMN, LABEL_NAMES
from ..annotations.identity import contains_numbers, describe_rows, flatten_lists, get_identity_columns
from ..annotations.preparation import read_earlier_annotations
from ..data.arrow import read_stored_table
from ..detection import DetectorOutputs, LabelPosterior, LabelSet, NumericLabelSet
from ..detection.embedding import SIZE
from ..review.data_issues import mark_conflicting_duplicates
from ..review.queue import build_posterior_columns
from ..review.report import LabelReport
from .batching.labels import read_column
from .inspection.inspector import DataInspector
from .inspection.origin import get_dataset_name
from .inspection.texts import get_token_ids, join_text_columns
from .inspection.thumbnails import build_thumbnail_loader, read_file_names
from .methods.base import Method
from .methods.streaming import StreamMethod

# A dataset that kept only its tokens gets decoded text for this many of its most suspect rows.
MAX_DECODED_ROWS = 2000


def create_inspector(method: Method, eval_dataset: Any) -> DataInspector:
    setup = method.setup

    def get_features() -> np.ndarray | None:
        if (outputs := method.detector_outputs) is None:
            return None
        # The components of the model's features come first.
        return method.labels.mean_by_example(outputs.embedding[:, :SIZE], len(setup.dataset)).nan_to_num().cpu().numpy()

    return DataInspector(
        dataset=setup.user_dataset,
        model_dataset=setup.dataset.source,
        class_ids=setup.example_strata.numpy(),
        get_features=get_features,
        tokens=setup.statistics.tokens,
        tokenizer=setup.tokenizer,
        eval_dataset=eval_dataset,
    )


def _restore_precision(rounded: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Return the float64 values `exact` where they round to the float32 values that training saw."""
    widened = rounded.astype(str).astype(np.float64)
    return np.where(exact.astype(np.float32) == rounded, exact, widened) if exact.shape == rounded.shape else widened


def _build_number_columns(method: Method, labels: NumericLabelSet) -> dict[str, np.ndarray]:
    dataset, exact = method.setup.user_dataset, np.empty(0)
    column_names = dataset.column_names if isinstance(dataset, datasets.Dataset) else []
    if name := next((name for name in (method.setup.dataset.label_key, *LABEL_NAMES) if name in column_names), None):
        stored = flatten_lists(read_stored_table(dataset, [name])[name])[0]
        exact = stored.to_numpy(zero_copy_only=False).astype(np.float64) if contains_numbers(stored) else exact
    values = _restore_precision(labels.numbers.flatten().cpu().numpy(), exact)
    exact_originals = values.reshape(len(labels.given), -1).copy()
    if BEFORE_REVIEW_COLUMN in column_names:
        for index, cell in enumerate(read_column(dataset, BEFORE_REVIEW_COLUMN)):
            if cell is not None and np.size(cell) == labels.num_classes:
                exact_originals[index] = np.asarray(cell, np.float64).ravel()
    expected = labels.numbers if method.expected_values is None else method.expected_values
    return {
        "value": values,
        "first_value": _restore_precision(labels.original_numbers.flatten().cpu().numpy(), exact_originals.ravel()),
        "expected": expected.flatten().cpu().numpy(),
    }


def _build_position_table(method: Method) -> pd.DataFrame:
    """Return one row for each label of each example."""
    labels = method.labels.flat
    assert labels.examples is not None
    examples = labels.examples.cpu().numpy()
    table = pd.DataFrame({"row": examples, "position": np.arange(len(examples)) - np.searchsorted(examples, examples)})
    table = table.assign(**build_posterior_columns(labels, method.posterior.reshape_like(labels)))
    if isinstance(method.labels, NumericLabelSet):
        table = table.assign(**_build_number_columns(method, method.labels))
    return table if method.setup.words is None else table.join(method.setup.words)


def _read_texts(
    method: Method, text_columns: list[str], scores: pd.Series, positions: pd.DataFrame | None
) -> pd.Series | None:
    """Return the text that the model read, if it can be recovered."""
    setup, tokens = method.setup, method.setup.statistics.tokens
    if text_columns:
        return join_text_columns(setup.user_dataset, text_columns)
    if positions is not None and "text" in positions:
        return positions.groupby("row")["text"].agg(" ".join).reindex(scores.index).fillna("")
    if tokens is None or setup.tokenizer is None:
        return None
    indices = scores.nlargest(MAX_DECODED_ROWS).index
    token_ids = [get_token_ids(tokens, index).tolist() for index in indices]
    texts = setup.tokenizer.batch_decode(token_ids, skip_special_tokens=True)
    return pd.Series(texts, indices).reindex(scores.index).fillna("")


def build_report(method: Method, inspector: DataInspector) -> LabelReport:
    labels, setup, dataset = method.labels, method.setup, method.setup.user_dataset
    table_class, positions = method.task.label_table_class, None
    if labels.flat.examples is None:
        rows = pd.DataFrame(build_posterior_columns(labels, method.posterior))
    else:
        positions = _build_position_table(method)
        rows = pd.DataFrame(table_class(positions, setup.class_names, len(setup.dataset)).summary())
    feature_map = torch.full((len(labels.given), 2), torch.nan, device=labels.given.device)
    if method.feature_map is not None:
        feature_map[labels.sample] = method.feature_map
    rows["map_x"], rows["map_y"] = labels.mean_by_example(feature_map, len(rows)).T.cpu().numpy()
    rows = rows.join(describe_rows(dataset))
    rows.insert(0, "row", rows.index)

    thumbnails, texts = None, _read_texts(method, inspector.text_columns, rows["score"], positions)
    if setup.statistics.tokens is None:
        thumbnails = build_thumbnail_loader(dataset, setup.dataset.get_batch, method.context.model)
        texts = read_file_names(dataset) if thumbnails else texts
    if texts is not None:
        rows["text"] = texts
    outputs = method.detector_outputs
    report = LabelReport(
        rows=rows.join(inspector.columns),
        class_names=setup.class_names,
        history=[*method.history],
        identity_columns=get_identity_columns(dataset),
        text_columns=[*inspector.text_columns],
        detector_outputs=outputs and DetectorOutputs(**{name: values.cpu() for name, values in vars(outputs).items()}),
        evaluation_overlap=inspector.evaluation_overlap,
        dataset_name=get_dataset_name(dataset),
        load_thumbnails=thumbnails,
        task=table_class.task,
        position_table=positions,
        source_annotations=labels.sources and labels.sources.to(torch.device("cpu")),
    )
    earlier_annotations = read_earlier_annotations(dataset, report.label_table)
    report = replace(
        report,
        rows=mark_conflicting_duplicates(report.rows, report.label_table),
        earlier_annotations=earlier_annotations,
    )
    return _add_later_rows(report, method) if isinstance(method, StreamMethod) else report


def _add_later_rows(report: LabelReport, method: StreamMethod) -> LabelReport:
    """Append the most suspect rows of a stream after its first ones."""
    rows, (flagged_count, label_count) = report.rows.assign(position=report.rows["row"]), method.unscored_counts
    if not label_count or method.top_rows is None:
        return replace(report, rows=rows)
    top_rows = method.top_rows.select_rows(method.top_rows.score >= 0)
    labels = LabelSet.unverified(top_rows.label, method.labels.num_classes)
    posterior = LabelPosterior.from_scores(
        top_rows.score, top_rows.alternative, torch.ones_like(top_rows.score), labels
    )
    later = pd.DataFrame(build_posterior_columns(labels, posterior) | {"position": top_rows.position.cpu().numpy()})
    later = later.assign(
        fingerprint=np.uint64(0), **{name: False for name in rows.select_dtypes(bool) if name not in later}
    )
    if top_rows.tokens.shape[1] and method.setup.tokenizer:
        token_ids = [ids[ids >= 0] for ids in top_rows.tokens.cpu()]
        later["text"] = method.setup.tokenizer.batch_decode(token_ids, skip_special_tokens=True)
    unlisted = [flagged_count - int(later["flagged"].sum()), label_count - len(later)]
    rows = pd.concat([rows, later.sort_values("position")], ignore_index=True)
    return replace(report, rows=rows.assign(row=rows.index), detector_outputs=None, unlisted=unlisted)


def add_predictions(report: LabelReport, method: Method, in_training: np.ndarray) -> None:
    """Add `prediction` and `in_training` to the report of another dataset than the training set."""
    if report.label_table.has_row_classes:
        head, indices = method.get_head(), torch.arange(len(report.rows))
        predictions = method.setup.reader.read(indices, lambda features: head(features).argmax(1, keepdim=True))
        report.rows["prediction"] = predictions[:, 0].cpu().numpy()
    report.rows["in_training"] = in_training
