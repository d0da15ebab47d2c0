"""Base classes that write a corrected label into a cell in the notation of the file's other cells."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar

import pandas as pd

from ...data.cells import get_cell_labels, get_name_key, is_list
from ...data.class_names import ClassMatcher
from ...data.label_lists import HASH_DELIMITER, ListNotation, parse_choices, strip_brackets

PUNCTUATION_SEPARATOR = re.compile(r" *[,;] *")


class Relabeler:
    """A task type's `data.rewriting.edit.CellWriter`. Labels are as decisions hold them, and `None` is a missing one.

    Args:
        column (`pandas.Series`): The label column's cells, as the file's format has them.
        classes (`Sequence[str]`): The class names.
    """

    task: ClassVar[str]

    def __init__(self, column: pd.Series, classes: Sequence[str]) -> None:
        self.classes = classes

    def relabel(self, cell: Any, old: Any, new: Any) -> Any:
        raise NotImplementedError

    def relabel_repeated(self, cells: list[str], old: Any, new: Any) -> list[Any]:
        position = next((position for position, cell in enumerate(cells) if cell.strip()), 0)
        return [*cells[:position], self.relabel(cells[position], old, new), *cells[position + 1 :]]

    @staticmethod
    def describe_change(old: Any, new: Any) -> list[str]:
        """Return the lines of a summary under which this change is counted."""
        return [f"{'no label' if old is None else old} -> {new}"]


class ClassRelabeler(Relabeler):
    """Writes a class with the spelling, the type and the object that it has in other rows. Other labels stay."""

    is_multi_label: ClassVar[bool]

    def __init__(self, column: pd.Series, classes: Sequence[str]) -> None:
        super().__init__(column, classes)
        self.matcher = ClassMatcher(classes)
        self.notation = ListNotation.detect(column, classes, self.is_multi_label)
        cells = column.tolist()
        self.uses_lists = any(map(is_list, cells))
        self._collect_class_items(cells)

        texts = Counter(cell for cell in cells if isinstance(cell, str))
        separators = Counter(match for text in texts.elements() for match in PUNCTUATION_SEPARATOR.findall(text))
        self.separator = max(separators, key=separators.__getitem__, default=", ")
        if self.notation.delimiter is HASH_DELIMITER:
            self.separator = "#"
        # A short list does not show how the file serializes its lists.
        lists = [parsed for text in texts if (parsed := self.notation.parse_list(text))]
        self.serialize_list = max(lists, key=lambda parsed: len(parsed[0]))[1] if lists else None

    def _collect_class_items(self, cells: list[Any]) -> None:
        """Find the most frequent representation of each class."""
        form_counts, items_by_form = defaultdict[str, Counter[str]](Counter), {}
        for cell in map(self.notation.parse, cells):
            for item in cell if is_list(cell) else [cell]:
                if (name := self.find_class(item)) is not None:
                    form_counts[name][repr(item)] += 1
                    items_by_form[repr(item)] = item
        self.class_items = {name: items_by_form[counts.most_common(1)[0][0]] for name, counts in form_counts.items()}
        # An object that differs between the rows of a class describes its row, so only its name may be copied.
        self.varying_classes = {name for name, counts in form_counts.items() if len(counts) > 1}
        has_repeated_items = len(form_counts) < sum(counts.total() for counts in form_counts.values())
        self.objects_are_classes = has_repeated_items and not self.varying_classes

    def find_class(self, item: Any) -> str | None:
        names = get_cell_labels([item])
        return self.matcher.find(names[0]) if names else None

    def create_item(self, name: str) -> Any:
        item = self.class_items.get(name, name)
        if isinstance(item, dict) and name in self.varying_classes:
            return {get_name_key(item): item[get_name_key(item)]}
        return item

    def replace_item(self, item: Any, old: Any, new: Any) -> Any:
        """Return what replaces one item of a list, or `None` to remove it."""
        raise NotImplementedError

    def get_added_classes(self, old: Any, new: Any) -> list[str]:
        """Return the classes to append to a list."""
        raise NotImplementedError

    def relabel_scalar(self, cell: Any, old: Any, new: Any) -> Any:
        """Relabel a cell that is no list in any notation."""
        raise NotImplementedError

    def relabel(self, cell: Any, old: Any, new: Any) -> Any:
        if isinstance(cell, list):
            return self.relabel_list(cell, old, new)
        if isinstance(cell, dict) and ("nodes" in cell or "edges" in cell):
            return self._relabel_connection(cell, old, new)
        if self.notation.uses_choices:
            return self._relabel_choices(cell, old, new)
        if cell is None and self.uses_lists:
            return self.relabel_list([], old, new)
        if isinstance(cell, str) and self.serialize_list:
            if parsed := self.notation.parse_list(cell):
                serialize = self.serialize_list if self.is_multi_label or not parsed[0] else parsed[1]
                return serialize(self.relabel_list(parsed[0], old, new))
            if old is None:
                return self.serialize_list(self.relabel_list([], old, new))
        if isinstance(cell, str) and self.notation.delimiter:
            return self._relabel_delimited(cell, old, new)
        return self.relabel_scalar(cell, old, new)

    def relabel_list(self, items: list[Any], old: Any, new: Any) -> list[Any]:
        kept_items = [replacement for item in items if (replacement := self.replace_item(item, old, new)) is not None]
        return kept_items + [self.create_item(name) for name in self.get_added_classes(old, new)]

    def _relabel_choices(self, cell: Any, old: Any, new: Any) -> Any:
        choices = parse_choices(cell)
        items = self.relabel_list([cell] if choices is None and cell else choices or [], old, new)
        if len(items) > 1 or (self.is_multi_label and not items):
            return {"choices": items}
        return items[0] if items else None

    def _relabel_connection(self, connection: dict[str, Any], old: Any, new: Any) -> dict[str, Any]:
        """A GraphQL connection has `nodes`, or `edges` that each wrap a `node`."""
        if "nodes" in connection:
            key, items = "nodes", self.relabel_list(connection["nodes"], old, new)
        else:
            replacements = [(edge, self.replace_item(edge.get("node"), old, new)) for edge in connection["edges"]]
            key, items = "edges", [edge | {"node": node} for edge, node in replacements if node is not None]
            items += [{"node": self.create_item(name)} for name in self.get_added_classes(old, new)]
        result: dict[str, Any] = connection | {key: items}
        if "totalCount" in connection:
            result["totalCount"] += len(items) - len(connection[key])
        return result

    def _relabel_delimited(self, text: str, old: Any, new: Any) -> str:
        if bracketed := re.fullmatch(r"\s*\[([^][]*)\]\s*", text):
            return f"[{self._relabel_delimited(bracketed[1], old, new)}]"
        parts, result = self.notation.split(text), ""
        for delimiter, part in zip(["", *parts[1::2]], parts[::2], strict=False):
            name = strip_brackets(part)
            replacement = self.replace_item(name, old, new) if name else None
            if replacement is not None:
                part = part.replace(name, str(replacement), 1)
                result += delimiter + part if result else part.lstrip()
        added_names = [get_cell_labels(self.create_item(name))[0] for name in self.get_added_classes(old, new)]
        return self.separator.join(filter(None, [result.rstrip() if added_names else result, *added_names]))
