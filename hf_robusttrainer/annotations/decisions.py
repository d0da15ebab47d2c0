"""`Decisions`: the annotations of a review, and their file."""

import json
import logging
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..files import atomic_path, check_format, create_format_stamp
from ..tasks import TASKS, get_task
from ..tasks.single_label.label_table import SingleLabelTable
from .entries import (
    EXAMPLE_KEYS,
    Entry,
    convert_annotation_to_entry,
    convert_entry_to_annotation,
    describe_entry,
    get_entry_labels,
    parse_fingerprint,
    resolve_queue_ranks,
    validate_entry,
)
from .store import AnnotationStore

logger = logging.getLogger(f"transformers.{__name__}")

FORMAT_NAME = "robusttrainer-decisions"
SINGLE_LABEL = SingleLabelTable.task
# If a smaller fraction of a file's entries match, the file was made for other data.
MIN_MATCHED_FRACTION = 0.2
MAX_LOGGED_ENTRIES = 100


def make_names_unique(names: list[str]) -> list[str]:
    """Append the class id to each name that several classes share."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({class_id})" for class_id, name in enumerate(names)]


@dataclass(frozen=True)
class Decisions:
    """The answers that reviewers and models have given for the rows of a report.

    Args:
        class_names (`list[str]`): The name of each class id in the report.
        identity_columns (`list[str]`): The dataset columns from which the fingerprints were computed.
        entries (`list[dict]`): One entry per row and source, oldest first. Each has the `row`, its `id` if any, its
            `fingerprint`, the label that it `was` (or `None`) and the new `label`, which is `None` for a discard.
            Optional keys are the `source` name, `is_human` (false for a model), the sampling probability `chance`, the
            earlier label that it `replaces`, the labels that it `settles` and its `revision`, the `word_indices` of
            token labels, and `removed` for a discarded row that the report no longer contains.
        text_columns (`list[str]`): The columns whose text the model read.
        class_examples (`dict[str, list[str]]`): Fingerprints of some rows of each class. They show whether a dataset
            without class names still numbers its classes in the same way.
        source (`str`): What messages call these decisions.
        task (`str`): With `multi_label` or `tokens`, each label is a list of names. With `regression`, it is a number.
        settings (`dict`): The settings with which the command read the input file, by flag name.

    Example:

    ```python
    >>> report.decide({3: "bug", 8: None}, source="ann").save("ann.json")
    >>> decisions = Decisions.merge("ann.json", "bob.json")
    ```
    """

    class_names: list[str]
    identity_columns: list[str]
    entries: list[Entry]
    text_columns: list[str] = field(default_factory=list)
    class_examples: dict[str, list[str]] = field(default_factory=dict)
    source: str = "these decisions"
    task: str = SINGLE_LABEL
    settings: dict[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the decisions file."""
        return create_format_stamp(FORMAT_NAME) | {
            name: value for name, value in vars(self).items() if name != "source"
        }

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the decisions as JSON, atomically.

        Args:
            path (`str` or `os.PathLike`): The file to write.
            overwrite (`bool`): Whether to replace an existing file.
        """
        if Path(path).exists() and not overwrite:
            raise FileExistsError(f"{path} exists and may hold someone's checks. Pick another name, or overwrite=True.")
        write_decisions_content(self.to_dict(), Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Decisions":
        """Read a decisions file of any format version.

        Args:
            path (`str` or `os.PathLike`): The file to read.

        Returns:
            `Decisions`: The file's decisions. A damaged file raises a `ValueError` that names the cause.
        """
        return cls.from_dict(read_decisions_content(Path(path)), str(path))

    @classmethod
    def from_dict(cls, content: dict[str, Any], source: str = "these decisions") -> "Decisions":
        """Validate the content of a decisions file.

        Args:
            content (`dict`): The result of `to_dict`, or the parsed JSON of a file.
            source (`str`): What messages call the decisions.

        Returns:
            `Decisions`: The decisions in `content`.
        """
        try:
            _validate_header(content)
            class_names, task = make_names_unique(content["class_names"]), content.get("task", SINGLE_LABEL)
            entries = [_read_entry(entry, class_names, content["format_version"], task) for entry in content["entries"]]
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(f"{source} is damaged: {error}. Repair it, or download it again.") from error
        return cls(
            class_names=class_names,
            identity_columns=content["identity_columns"],
            entries=resolve_queue_ranks(entries),
            text_columns=content.get("text_columns", []),
            class_examples=content.get("class_examples", {}),
            source=source,
            task=task,
            settings=content.get("settings", {}),
        )

    @classmethod
    def merge(cls, *decisions: "Decisions | str | os.PathLike[str]") -> "Decisions":
        """Combine the decisions of several reviewers of one report. Every reviewer's answer is kept.

        Args:
            decisions (`Decisions` or path): The decisions to combine, oldest first.

        Returns:
            `Decisions`: All entries. Unnamed reviewers who disagree are named `reviewer 1`, `reviewer 2` and so on.
        """
        loaded = [load_decisions(item) for item in decisions]
        if not loaded:
            raise ValueError("Decisions.merge needs at least one `Decisions` object or path.")
        latest, store = loaded[-1], AnnotationStore()
        example_indices: dict[tuple[Any, ...], int] = {}
        examples: list[Entry] = []
        for item in loaded:
            for name in ("task", "class_names", "identity_columns"):
                if getattr(item, name) != getattr(latest, name):
                    raise ValueError(
                        f"{item.source} has {name}={getattr(item, name)}, and {latest.source} has "
                        f"{getattr(latest, name)}. Only decisions for the same report can be merged."
                    )
            annotations = []
            for entry in item.entries:
                index = example_indices.setdefault(get_example_key(entry), len(examples))
                if index == len(examples):
                    examples.append({key: entry[key] for key in EXAMPLE_KEYS if key in entry})
                annotations.append(convert_entry_to_annotation(entry, index))
            store.merge_annotations(annotations, item.source)
        entries = [convert_annotation_to_entry(item, examples[item.example_index]) for item in store.get_annotations()]
        return replace(latest, entries=entries, source="the merged decisions")

    def get_class_names(self, key: str) -> set[str]:
        """Return the class names that the entries have under `key`, which is `label` or `was`."""
        return {name for entry in self.entries for name in _get_names(entry[key])}

    def report_unmatched(self, unmatched_by_reason: Mapping[str, list[Entry]]) -> None:
        """Log the entries that could not be applied, or raise a `ValueError` if they are nearly all."""
        total_count = sum(not entry.get("removed") for entry in self.entries)
        matched_count = total_count - sum(map(len, unmatched_by_reason.values()))
        if matched_count < MIN_MATCHED_FRACTION * total_count:
            reason, entries = max(unmatched_by_reason.items(), key=lambda item: len(item[1]))
            raise self.create_mismatch_error(
                f"{matched_count:,} of {total_count:,} checked rows are as they were; "
                f"{describe_entry(entries[0])} was {reason}"
            )
        for reason, entries in unmatched_by_reason.items():
            logger.warning(
                f"Skipped {len(entries):,} of the {total_count:,} checks in {self.source}, whose rows were {reason}: "
                f"{', '.join(map(describe_entry, entries[:MAX_LOGGED_ENTRIES]))}"
            )

    def create_mismatch_error(self, reason: str) -> ValueError:
        """Return the error for decisions that were made for other data."""
        return ValueError(f"Cannot apply {self.source}, made for other data: {reason}.")


def load_decisions(decisions: Decisions | str | os.PathLike[str]) -> Decisions:
    """Return `decisions` itself, or the content of the file that it names."""
    return decisions if isinstance(decisions, Decisions) else Decisions.load(decisions)


def get_example_key(entry: Entry) -> tuple[int, str, bool]:
    """Return a key that the entries of one example in one file share."""
    return entry["row"], entry["fingerprint"], bool(entry.get("removed"))


def read_decisions_content(path: Path) -> dict[str, Any]:
    """Parse a decisions file and check its format name and version."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}. Download the decisions from the review page.")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is damaged or is not a decisions file ({error}). Download it from the review page."
        ) from error
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        content = {}
    check_format(content, FORMAT_NAME, path)
    return content


def write_decisions_content(content: dict[str, Any], path: Path) -> None:
    """Write `content` atomically, with one line per entry."""
    encode = json.JSONEncoder(ensure_ascii=False).encode
    header_lines = [f"  {encode(key)}: {encode(value)},\n" for key, value in content.items() if key != "entries"]
    entry_lines = ",\n".join(f"    {encode(entry)}" for entry in content["entries"])
    text = "".join(["{\n", *header_lines, '  "entries": [\n', entry_lines, "\n  ]\n}\n"])
    with atomic_path(path) as partial:
        # A lone surrogate becomes its JSON escape.
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def _get_names(label: Any) -> list[str]:
    return [name for name in (label if isinstance(label, list) else [label]) if isinstance(name, str)]


def _validate_header(content: dict[str, Any]) -> None:
    for key in ("class_names", "identity_columns", "entries"):
        if not isinstance(content.get(key), list):
            raise ValueError(f"{key!r} is missing or is not a list")
    for key in ("class_names", "identity_columns", "text_columns"):
        names = content.get(key, [])
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError(f"{key!r} is not a list of names")
    for key in ("class_examples", "settings"):
        if not isinstance(content.get(key, {}), dict):
            raise ValueError(f"{key!r} is not an object")
    for fingerprints in content.get("class_examples", {}).values():
        for fingerprint in fingerprints:
            parse_fingerprint(fingerprint)
    if content.get("task", SINGLE_LABEL) not in TASKS:
        raise ValueError(f"its task {content['task']!r} is not one of {list(TASKS)}")


def _read_entry(entry: Entry, class_names: list[str], format_version: int, task: str) -> Entry:
    entry = validate_entry(entry)
    if format_version == 1:
        entry |= {key: class_names[entry[key]] for key in ("was", "label") if entry[key] is not None}
    for label in get_entry_labels(entry):
        if label is not None and not get_task(task).label_table_class.is_valid_answer(label, class_names):
            raise ValueError(
                f"{describe_entry(entry)} has the label {label!r}, which is not a {task} label for {class_names}"
            )
    return entry
