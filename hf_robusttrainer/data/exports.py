"""Where a table keeps its labels: in a plain column, or as Label Studio, Argilla and Prodigy export them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd

from .cells import is_list, normalize_name
from .column_names import find_column, find_field, normalize_column_name, require_column
from .label_lists import get_list_items

LABEL_STUDIO_METADATA = {"id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement"}
LABEL_STUDIO_TYPES = ("choices", "rating", "number")
PRODIGY_METADATA = ("_task_hash", "_input_hash", "_view_id")
ARGILLA_SKIPPED_STATUSES = ("draft", "discarded")


@dataclass(frozen=True)
class NestedAnnotation:
    """The label that `annotator` gave, which a record holds at `container[key]`."""

    annotator: str
    container: Any
    key: str | int


@dataclass(frozen=True)
class LabelLayout:
    """Where a table keeps its labels.

    Args:
        column (`str`): The table's column.
        name (`str`): The value of `--label_column` that selects these labels.
        annotator_column (`str`, *optional*): Names each row's annotator, if there is a row for each annotation.
        find_annotations (`Callable`, *optional*): From a row to its annotations, if `column` nests them.
        exclusions (`dict[str, pandas.Series]`): A mask of the rows to leave out, for each cause.
        is_unannotated (`pandas.Series`, *optional*): A mask of the rows whose blank cell does not mean "no class".
        uses_choices (`bool`): Whether several labels are written as `{"choices": [...]}`.
        is_binary (`bool`): Whether a row confirms one class, and says nothing of the others.
        discard_cell (`tuple[str, str]`, *optional*): The column and value by which the tool marks a discarded row.
    """

    column: str
    name: str
    annotator_column: str | None = None
    find_annotations: Callable[[Mapping[str, Any]], list[NestedAnnotation]] | None = None
    exclusions: dict[str, pd.Series] = field(default_factory=dict)
    is_unannotated: pd.Series | None = None
    uses_choices: bool = False
    is_binary: bool = False
    discard_cell: tuple[str, str] | None = None


def _get_objects(cell: Any) -> list[dict[str, Any]]:
    return [item for item in get_list_items(cell) or [] if isinstance(item, dict)]


def _select_question(layouts: list[LabelLayout], label_column: str | None) -> LabelLayout | None:
    """Return the layout that `label_column` names, or else the export's only question."""
    expected_name = normalize_column_name(label_column or "label")
    for layout in layouts:
        if expected_name == normalize_column_name(layout.name):
            return layout
    if label_column:
        layouts = [layout for layout in layouts if expected_name == normalize_column_name(layout.column)]
    if len(layouts) > 1:
        names = [layout.name for layout in layouts]
        raise ValueError(f"The export has several questions: {names}. Name one with --label_column.")
    return layouts[0] if layouts else None


def _find_label_studio_annotations(row: Mapping[str, Any], question: str) -> list[NestedAnnotation]:
    annotations = []
    for annotation in _get_objects(row["annotations"]):
        if annotation.get("was_cancelled"):
            continue
        user = annotation.get("completed_by")
        annotator = normalize_name(user.get("id") if isinstance(user, dict) else user)
        for result in _get_objects(annotation.get("result")):
            if result.get("from_name") == question and result.get("type") in (result.get("value") or {}):
                annotations.append(NestedAnnotation(annotator, result["value"], result["type"]))
    return annotations


def _detect_label_studio_tasks(table: pd.DataFrame, label_column: str | None) -> LabelLayout | None:
    """The JSON export: a record for each task, with `annotations[].result[].value`."""
    if list(table.columns).count("annotations") != 1:
        return None
    annotations = (annotation for cell in table["annotations"] for annotation in _get_objects(cell))
    results = (result for annotation in annotations for result in _get_objects(annotation.get("result")))
    questions = dict.fromkeys(result.get("from_name") for result in results if result.get("type") in LABEL_STUDIO_TYPES)
    layouts = [
        LabelLayout("annotations", name, find_annotations=partial(_find_label_studio_annotations, question=name))
        for name in questions
        if name
    ]
    return _select_question(layouts, label_column)


def _find_argilla_responses(row: Mapping[str, Any], column: str) -> list[NestedAnnotation]:
    return [
        NestedAnnotation(normalize_name(response.get("user_id")), response, "value")
        for response in _get_objects(row[column])
        if "value" in response and response.get("status") not in ARGILLA_SKIPPED_STATUSES
    ]


def _find_flat_argilla_responses(row: Mapping[str, Any], column: str) -> list[NestedAnnotation]:
    values, users = get_list_items(row[column]) or [], get_list_items(row[f"{column}.users"]) or []
    statuses = dict(enumerate(get_list_items(row.get(f"{column}.status")) or []))
    return [
        NestedAnnotation(normalize_name(user), values, index)
        for index, user in enumerate(users[: len(values)])
        if statuses.get(index) not in ARGILLA_SKIPPED_STATUSES
    ]


def _holds_argilla_responses(column: pd.Series) -> bool:
    if column.dtype != object:
        return False
    first_item = next((cell[0] for cell in column if is_list(cell) and len(cell)), None)
    return isinstance(first_item, dict) and first_item.keys() >= {"user_id", "value"}


def _detect_argilla(table: pd.DataFrame, label_column: str | None) -> LabelLayout | None:
    """Lists of `{"value", "user_id"}`, or the flattened `QUESTION.responses` beside `QUESTION.responses.users`."""
    layouts = []
    for name, cells in table.items():
        column = str(name)
        if column.endswith(".responses") and f"{column}.users" in table:
            find_responses = partial(_find_flat_argilla_responses, column=column)
            layouts.append(LabelLayout(column, column.removesuffix(".responses"), find_annotations=find_responses))
        elif _holds_argilla_responses(cells):
            find_responses = partial(_find_argilla_responses, column=column)
            layouts.append(LabelLayout(column, column.removeprefix("responses."), find_annotations=find_responses))
    return _select_question(layouts, label_column)


def _detect_prodigy(table: pd.DataFrame, label_column: str | None) -> LabelLayout | None:
    """A record for each answer. Its `label`, or its list `accept`, is valid only if `answer` is "accept"."""
    if list(table.columns).count("answer") != 1 or not find_column(table, *PRODIGY_METADATA):
        return None
    answers = table["answer"].map(normalize_name)
    column = find_field(table, label_column) if label_column else find_column(table, "accept", "label")
    if column is None:
        return None
    if not label_column and column != "accept" and table[column].map(normalize_name).nunique() == 1:
        # With one label in the whole file, the classes are the answers "accept" and "reject".
        column = "answer"
    exclusions = {"that the annotator ignored": answers == "ignore"}
    if column in ("accept", "label"):
        exclusions["that the annotator rejected"] = answers == "reject"
    return LabelLayout(
        column,
        column,
        annotator_column=find_column(table, "_annotator_id", "_session_id"),
        exclusions=exclusions,
        is_binary=column == "label",
        discard_cell=("answer", "ignore"),
    )


def find_label_layout(
    table: pd.DataFrame, label_column: str | None, default_names: Sequence[str], other_columns: Sequence[str]
) -> LabelLayout | None:
    """Return where `table` keeps its labels, or `None` if it has none and `label_column` is not given.

    Args:
        table (`pandas.DataFrame`): The file's rows.
        label_column (`str`, *optional*): The column, or the export's question, that the user named.
        default_names (`Sequence[str]`): The names of the label column to try otherwise.
        other_columns (`Sequence[str]`): The columns that are known to hold something else, such as the text.
    """
    for detect_layout in (_detect_label_studio_tasks, _detect_argilla, _detect_prodigy):
        if layout := detect_layout(table, label_column):
            return layout
    column = (
        require_column(table, "--label_column", label_column) if label_column else find_column(table, *default_names)
    )
    if "annotation_id" not in table or "annotator" not in table:
        return None if column is None else LabelLayout(column, column)
    # Label Studio's CSV and JSON-MIN exports have a row for each annotation, and a column named after the question.
    questions = [name for name in table.columns if name not in (*LABEL_STUDIO_METADATA, *other_columns)]
    if column is None and len(questions) != 1:
        return None
    column = column or questions[0]
    is_unannotated = table["annotation_id"].map(normalize_name) == ""
    return LabelLayout(column, column, annotator_column="annotator", is_unannotated=is_unannotated, uses_choices=True)
