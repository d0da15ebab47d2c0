"""The entries of a decisions file: their validation, and their conversion to and from `Annotation`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.special import xlogy

from .store import Annotation

Entry = dict[str, Any]

# The keys that describe an entry's example and not its annotation.
EXAMPLE_KEYS = ("row", "id", "fingerprint", "was", "word_indices", "removed")
# A prefix of the queue counts as sampled if nearly all of it was answered, or if half was and a G-test supports it.
HIGH_ANSWERED_FRACTION, MIN_ANSWERED_FRACTION = 0.9, 0.5
MIN_PREFIX_ANSWERS = 5
# The chi-squared quantile for p = 1e-4 with one degree of freedom.
MIN_G_STATISTIC = 15.1


def describe_entry(entry: Mapping[str, Any]) -> str:
    """Return the name of an entry's example in messages: its id, or its row."""
    return str(entry.get("id") or f"row {entry['row']}")


def get_entry_labels(entry: Entry) -> list[Any]:
    """Return every label that an entry mentions."""
    return [entry["label"], entry["was"], entry.get("replaces"), *entry.get("settles", [])]


def convert_entry_to_annotation(
    entry: Entry, example_index: int, encode_label: Callable[[Any], Any] = lambda label: label
) -> Annotation:
    """Return the annotation in `entry`, with each label that is not `None` passed through `encode_label`."""

    def encode(label: Any) -> Any:
        return None if label is None else encode_label(label)

    overruled_labels = entry.get("settles", [entry["replaces"]] if "replaces" in entry else [])
    return Annotation(
        example_index=example_index,
        label=encode(entry["label"]),
        source=entry.get("source", ""),
        is_human=entry.get("is_human", True),
        sampling_probability=entry.get("chance", 0.0),
        original_label=encode(entry.get("was")),
        overruled_labels=tuple(map(encode, overruled_labels)),
        is_settlement="settles" in entry,
        revision=entry.get("revision", 0),
    )


def convert_annotation_to_entry(annotation: Annotation, example: Entry) -> Entry:
    """Return the entry of `annotation`. `example` holds the `EXAMPLE_KEYS`."""
    entry = example | {"label": annotation.label}
    if annotation.original_label is not None:
        entry["was"] = annotation.original_label
    if annotation.source:
        entry["source"] = annotation.source
    if not annotation.is_human:
        entry["is_human"] = False
    if annotation.sampling_probability:
        entry["chance"] = annotation.sampling_probability
    if annotation.revision:
        entry["revision"] = annotation.revision
    if annotation.is_settlement:
        entry["settles"] = list(annotation.overruled_labels)
    elif annotation.overruled_labels:
        entry["replaces"] = annotation.overruled_labels[0]
    return entry


def parse_fingerprint(text: str) -> int:
    """Return the value of a hexadecimal fingerprint."""
    fingerprint = int(text, 16)
    if not 0 <= fingerprint < 2**64:
        raise ValueError(f"the fingerprint {text!r} does not have 64 bits")
    return fingerprint


def validate_entry(entry: Entry) -> Entry:
    """Return `entry` with a normalized `row` and `fingerprint`, after validating the types of its other keys."""
    if not isinstance(entry, dict):
        raise ValueError(f"the entry {entry!r} is not an object")
    if missing_keys := [key for key in ("row", "fingerprint", "was", "label") if key not in entry]:
        raise ValueError(f"an entry lacks {missing_keys}")
    expected_types = {
        "source": str,
        "is_human": bool,
        "chance": int | float,
        "place": int,
        "revision": int,
        "settles": list,
        "word_indices": list,
    }
    for key, expected_type in expected_types.items():
        if key in entry and not isinstance(entry[key], expected_type):  # type: ignore[arg-type]
            raise ValueError(f"{describe_entry(entry)} has {key}={entry[key]!r}")
    if not entry.get("is_human", True) and not entry.get("source"):
        raise ValueError(f"{describe_entry(entry)} has is_human=false, which needs a source")
    if not 0 <= entry.get("chance", 0) <= 1:
        raise ValueError(f"{describe_entry(entry)} has chance={entry['chance']!r}, which is not a probability")
    if not all(isinstance(index, int) and index >= 0 for index in entry.get("word_indices", [])):
        raise ValueError(f"{describe_entry(entry)} has word_indices={entry['word_indices']!r}")
    return entry | {"row": int(entry["row"]), "fingerprint": f"{parse_fingerprint(entry['fingerprint']):016x}"}


def find_sampled_prefix(answered_ranks: list[int], queue_length: int) -> int:
    """Return the length of the queue's prefix in which the answers are a random sample.

    Answers that were selected in another way, such as the top suspects, would bias the noise estimate. They are
    spread evenly over the queue, whereas a reviewer who follows it fills a prefix, even when skipping rows. The end of
    that prefix is the change point of the answer rate: it maximizes G = 2 (log L(two rates) - log L(one rate)).

    Args:
        answered_ranks (`list[int]`): The index in the queue of each answered row.
        queue_length (`int`): The number of rows in the queue.
    """
    if not answered_ranks:
        return 0
    lengths = np.unique(answered_ranks) + 1
    counts = np.arange(1, len(lengths) + 1)
    total_count, queue_length = len(lengths), max(queue_length, lengths[-1])

    def compute_log_likelihood(count: Any, length: Any) -> Any:
        return xlogy(count, count) + xlogy(length - count, length - count) - xlogy(length, length)

    g_statistics = 2 * (
        compute_log_likelihood(counts, lengths)
        + compute_log_likelihood(total_count - counts, queue_length - lengths)
        - compute_log_likelihood(total_count, queue_length)
    )
    is_sampled = (counts >= HIGH_ANSWERED_FRACTION * lengths) & (counts >= min(MIN_PREFIX_ANSWERS, total_count / 2))
    is_dense = (counts >= MIN_ANSWERED_FRACTION * lengths) & (counts * queue_length > total_count * lengths)
    change_point = np.where(is_dense, g_statistics, 0).argmax()
    is_sampled[change_point] |= is_dense[change_point] and g_statistics[change_point] >= MIN_G_STATISTIC
    return int(lengths[is_sampled].max(initial=0))


def resolve_queue_ranks(entries: list[Entry]) -> list[Entry]:
    """Drop `place`, the queue rank that pages of format 2 record, and `chance` outside the sampled prefix."""
    ranked_entries = [entry for entry in entries if "place" in entry and entry.get("chance")]
    queue_length = round(1 / np.median([entry["chance"] for entry in ranked_entries])) if ranked_entries else 0
    prefix_length = find_sampled_prefix([entry["place"] for entry in ranked_entries], queue_length)
    resolved = []
    for entry in entries:
        dropped_keys = ("place", "chance") if entry.get("place", -1) >= prefix_length else ("place",)
        resolved.append({key: value for key, value in entry.items() if key not in dropped_keys})
    return resolved
