"""Replacing a sentence's tags in a file."""

from typing import Any

from ...data.label_lists import parse_serialized_list
from ..base.relabeler import Relabeler


class TokenRelabeler(Relabeler):
    """Keeps the notation of a list that a CSV file holds as text."""

    task = "tokens"

    def relabel(self, cell: Any, old: list[str] | None, new: list[str] | None) -> Any:
        if new is not None and isinstance(cell, str) and (parsed := parse_serialized_list(cell.strip())):
            return parsed[1](new)
        return new

    @staticmethod
    def describe_change(old: list[str] | None, new: list[str]) -> list[str]:
        tag_pairs = zip(old or ["no tag"] * len(new), new, strict=True)
        return [f"{old_tag} -> {new_tag}" for old_tag, new_tag in tag_pairs if old_tag != new_tag]
