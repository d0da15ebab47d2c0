"""Matching the spellings of a label to a class: `bug` is `Bug`, but `mW` is not `MW` and `m²` is not `m2`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from .cells import normalize_typography

MAX_CLASS_COUNT = 5000
# In a word of up to this many letters, irregular capitals mark a symbol such as mW or MBps.
MAX_SYMBOL_LENGTH = 4
NO_LABELS_MESSAGE = "No row has a label in the column {!r}. Check --label_column, or name the classes with --classes."
WORD = re.compile(r"[^\W\d_]+")


def _normalize_spelling(name: str) -> str:
    name = normalize_typography(name).removesuffix(".")
    return name.replace(", ", ",").replace("; ", ";")


def get_class_key(name: str) -> str:
    """Return the key that all spellings of a class share. Distinct symbols, such as mW and MW, share one too."""
    return _normalize_spelling(name).casefold()


def _is_symbol(word: str) -> bool:
    return len(word) <= MAX_SYMBOL_LENGTH and word not in (word.lower(), word.upper(), word.capitalize())


def _are_distinct_symbols(first: str, second: str) -> bool:
    """Return whether two names with one key differ in meaning. A word in lower case matches any capitals."""
    for words in zip(WORD.findall(_normalize_spelling(first)), WORD.findall(_normalize_spelling(second)), strict=False):
        if words[0] != words[1] and any(map(_is_symbol, words)) and not any(map(str.islower, words)):
            return True
    return False


class ClassMatcher:
    """Finds the class that a label names, in any letter case and typography.

    Args:
        classes (`Iterable[str]`): The class names. Two that differ only in case are distinct classes.

    Example:

    ```python
    matcher = ClassMatcher(["Bug", "MW"])
    assert matcher.find("BUG") == "Bug" and matcher.find("mW") is None
    ```
    """

    def __init__(self, classes: Iterable[str] = ()) -> None:
        self._classes_by_key: dict[str, list[str]] = defaultdict(list)
        for name in classes:
            self.add(name)

    def add(self, name: str) -> None:
        self._classes_by_key[get_class_key(name)].append(name)

    def find(self, name: str) -> str | None:
        """Return the class that `name` spells, or `None` if it matches no class or several."""
        candidates = self._classes_by_key.get(get_class_key(name), [])
        if name in candidates:
            return name
        spelling = _normalize_spelling(name)
        if same_case := [candidate for candidate in candidates if _normalize_spelling(candidate) == spelling]:
            return same_case[0]
        matches = {candidate for candidate in candidates if not _are_distinct_symbols(candidate, name)}
        return matches.pop() if len(matches) == 1 else None


def count_labels(label_lists: Iterable[list[str]]) -> Counter[str]:
    return Counter(name for names in label_lists for name in names)


def infer_classes(label_counts: Counter[str]) -> list[str]:
    """Return the sorted classes that the labels name, each in its most frequent spelling."""
    spellings_by_key = defaultdict(list)
    for name, _ in label_counts.most_common():
        spellings_by_key[get_class_key(name)].append(name)
    matcher, classes = ClassMatcher(), []
    for spellings in spellings_by_key.values():
        # Distinct symbols come first, so that `mw` cannot absorb both `mW` and `MW`.
        symbols = [name for name in spellings if any(_are_distinct_symbols(name, other) for other in spellings)]
        for name in [*symbols, *spellings]:
            if matcher.find(name) is None:
                matcher.add(name)
                classes.append(name)
    return sort_classes(classes)


def sort_classes(classes: Iterable[str]) -> list[str]:
    """Sort names alphabetically, followed by integers in numeric order."""
    return sorted(classes, key=lambda name: (len(name) if name.isdigit() else 0, name.casefold(), name))


def match_classes(label_lists: list[list[str]], classes: Sequence[str] | None) -> tuple[list[set[str]], list[str]]:
    """Return each row's classes, and all classes. Labels outside `classes` are dropped, if those are given."""
    label_counts = count_labels(label_lists)
    classes = list(dict.fromkeys(classes)) if classes else infer_classes(label_counts)
    matcher = ClassMatcher(classes)
    class_by_label = {label: name for label in label_counts if (name := matcher.find(label)) is not None}
    return [{class_by_label[label] for label in labels if label in class_by_label} for labels in label_lists], classes


def to_categorical(label_lists: list[list[str]], index: pd.Index, classes: Sequence[str] | None) -> pd.Series:
    """Return each row's one class, which is missing if the row has no class or several."""
    row_classes, all_classes = match_classes(label_lists, classes)
    labels = [min(names) if len(names) == 1 else None for names in row_classes]
    categories = all_classes if classes else sort_classes({label for label in labels if label is not None})
    return pd.Series(pd.Categorical(labels, categories=pd.Index(categories, dtype=str)), index)


def describe_spellings(label_counts: Mapping[str, int], classes: Sequence[str]) -> list[str]:
    """Return sentences on the spellings that were merged, and on similar ones that were not."""
    matcher, sentences = ClassMatcher(classes), []
    merges = [f"{label!r} as {name!r}" for label in label_counts if (name := matcher.find(label)) not in (None, label)]
    if merges:
        sentences.append(
            f"Spellings merged: {len(merges):,}, such as {', '.join(merges[:3])}. To keep two apart, name both in "
            "--classes."
        )
    key_counts = Counter(map(get_class_key, classes))
    if similar_classes := [name for name in classes if key_counts[get_class_key(name)] > 1]:
        sentences.append(f"These classes differ only in letter case: {similar_classes[:10]}.")
    return sentences


def validate_class_count(classes: Sequence[str], label_count: int, column: str) -> None:
    """Reject a column of ids or free text, in which nearly all values differ."""
    if len(classes) > MAX_CLASS_COUNT or len(classes) > max(20, 0.8 * label_count):
        raise ValueError(
            f"The column {column!r} has {len(classes):,} different values in {label_count:,} rows, such as "
            f"{classes[0]!r}. It is not a column of classes (the limit is {MAX_CLASS_COUNT:,}). Check --label_column."
        )


def validate_single_labels(labels: pd.Series, column: str) -> None:
    """Reject a categorical of labels on which no classifier can be trained."""
    classes = labels.dropna().unique().tolist()
    if not classes:
        raise ValueError(NO_LABELS_MESSAGE.format(column))
    if len(classes) < 2:
        raise ValueError(
            f"The column {column!r} has the classes {classes}, and training needs two. Check --label_column."
        )
    validate_class_count(classes, labels.count(), column)
