"""Replacing a row's one class in a file, where it may be an item of a list."""

from typing import Any

from ...data.cells import get_cell_labels, get_name_key
from ..base.relabeler import ClassRelabeler


class SingleLabelRelabeler(ClassRelabeler):
    task = "single_label"
    is_multi_label = False

    def replace_item(self, item: Any, old: str | None, new: str | None) -> Any:
        if old is None:
            is_other_label = get_cell_labels([item]) and self.find_class(item) is None
            return item if is_other_label else None
        if self.find_class(item) != old:
            return item
        return None if new is None else self.relabel_scalar(item, old, new)

    def get_added_classes(self, old: str | None, new: str | None) -> list[str]:
        return [new] if old is None and new is not None else []

    def relabel_scalar(self, cell: Any, old: str | None, new: str | None) -> Any:
        if new is not None and old is None and not isinstance(cell, dict):
            return self.create_item(new)
        item = None if new is None else self.class_items.get(new, new)
        name = item[get_name_key(item)] if isinstance(item, dict) else item
        if not isinstance(cell, dict):
            return name
        if self.objects_are_classes and (item is None or isinstance(item, dict)):
            return item
        return cell | {get_name_key(cell): name}

    def relabel_repeated(self, cells: list[str], old: str | None, new: str | None) -> list[Any]:
        items = [self.replace_item(cell, old, new) for cell in cells]
        for name in self.get_added_classes(old, new):
            position = items.index(None) if None in items else len(items)
            items[position : position + 1] = [self.create_item(name)]
        return items
