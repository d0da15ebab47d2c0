"""Maps the class names of decisions to a dataset's class ids, which may have changed since the review."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from typing import Any

from ..data.class_names import ClassMatcher
from ..tasks.base.dataset_column import DatasetColumn
from .decisions import Decisions

FindRows = Callable[[Collection[int]], dict[int, list[int]]]


def match_class_names(names: list[str], dataset_names: list[str]) -> dict[str, int]:
    """Return the index in `dataset_names` of each of `names`. Case and spacing count only if they separate classes."""
    exact_ids = {name: class_id for class_id, name in enumerate(dataset_names)}
    other_ids = {" ".join(name.split()): class_id for name, class_id in exact_ids.items() if name not in names}
    matcher, class_ids = ClassMatcher(other_ids), {}
    for name in names:
        if name in exact_ids:
            class_ids[name] = exact_ids[name]
        elif (match := matcher.find(" ".join(name.split()))) is not None:
            class_ids[name] = other_ids[match]
    return class_ids


def _infer_ids_from_rows(
    decisions: Decisions, find_rows: FindRows, labels: list[Any], assumed_ids: dict[str, int]
) -> dict[str, Any]:
    """Return, for each class name, the label that most of its known rows have in the dataset."""
    checked_fingerprints = {entry["fingerprint"] for entry in decisions.entries}
    known_rows = [
        (int(fingerprint, 16), name, name)
        for name, fingerprints in decisions.class_examples.items()
        for fingerprint in set(fingerprints) - checked_fingerprints
    ]
    known_rows += [
        (int(entry["fingerprint"], 16), entry["was"], entry["label"]) for entry in decisions.entries if entry["was"]
    ]
    rows_by_fingerprint = find_rows({fingerprint for fingerprint, _, _ in known_rows})
    label_counts: dict[str, Counter[Any]] = defaultdict(Counter)
    for fingerprint, original_name, new_name in known_rows:
        rows = rows_by_fingerprint.get(fingerprint, [])
        if len(rows) != 1 or labels[rows[0]] is None:
            continue
        # A row that already has its corrected label says nothing about the original one.
        if original_name == new_name or labels[rows[0]] != assumed_ids.get(new_name):
            label_counts[original_name][labels[rows[0]]] += 1
    return {name: counts.most_common(1)[0][0] for name, counts in label_counts.items()}


def _verify_numbering(decisions: Decisions, find_rows: FindRows, labels: list[Any]) -> dict[str, int]:
    """Return the numbering of the classes that the labels of the known rows confirm."""
    names = decisions.class_names
    numberings = [{name: class_id for class_id, name in enumerate(names)}]
    if all(map(str.isdecimal, names)):
        numberings.insert(0, {name: int(name) for name in names})
    used_names = decisions.get_class_names("was") | decisions.get_class_names("label")
    for class_ids in numberings:
        observed_ids = _infer_ids_from_rows(decisions, find_rows, labels, class_ids)
        moved_names = [name for name in observed_ids if name in used_names and observed_ids[name] != class_ids[name]]
        if not moved_names:
            return class_ids
    name = moved_names[0]
    raise decisions.create_mismatch_error(
        f"the class {name!r} was number {class_ids[name]} at the review, and its rows have {observed_ids[name]} here. "
        "Number the classes as before, or cast the column to a datasets.ClassLabel with their names"
    )


def map_class_names(
    decisions: Decisions, column: DatasetColumn, find_rows: FindRows, labels: list[Any]
) -> dict[str, int]:
    """Return the dataset's id for each class of `decisions` that it has.

    Args:
        decisions (`Decisions`): The decisions whose class names are mapped.
        column (`DatasetColumn`): The dataset's label column.
        find_rows (`Callable`): From fingerprints to the dataset's rows that have each.
        labels (`list`): Each row's label before any review.
    """
    names = decisions.class_names
    if column.class_names is not None:
        class_ids = match_class_names(names, column.class_names)
        # A report takes its names from the model, which may have other names for all of the same classes.
        if class_ids or len(names) != len(column.class_names):
            if missing_names := sorted(decisions.get_class_names("label") - set(class_ids)):
                raise decisions.create_mismatch_error(
                    f"they give rows the classes {missing_names}, and the dataset's are {column.class_names}"
                )
            return class_ids
    if column.holds_class_ids:
        return _verify_numbering(decisions, find_rows, labels)
    return {name: class_id for class_id, name in enumerate(names)}
