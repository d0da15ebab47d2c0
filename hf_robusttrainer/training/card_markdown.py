"""Editing the Markdown of a model card. Users' text, such as a class name, stays text."""

import re
from collections.abc import Iterable
from typing import Any

SPECIAL_CHARACTER = re.compile(r"[\\`*_\[\]<>|&~$:@]")


def escape_markdown(value: object) -> str:
    """Return Markdown that shows `value` as it is, in a table cell too."""
    return SPECIAL_CHARACTER.sub(r"\\\g<0>", " ".join(str(value).split()))


def format_table_row(cells: Iterable[Any]) -> str:
    return f"| {' | '.join(map(escape_markdown, cells))} |"


def format_code_block(text: str) -> str:
    """Return an indented code block, which no line of `text` can end."""
    return "\n".join(f"    {line}".rstrip() for line in text.splitlines())


def set_section(card_text: str, title: str, body: str, before: str | None = None) -> str:
    """Replace the level-2 section `title`. A new one goes before the section `before`, or else at the end."""
    section = f"## {title}\n\n{body.rstrip()}\n\n"
    if match := re.search(rf"^## {re.escape(title)}\n.*?(?=^## |\Z)", card_text, re.MULTILINE | re.DOTALL):
        start, end = match.span()
    elif before and (match := re.search(rf"^## {re.escape(before)}\n", card_text, re.MULTILINE)):
        start = end = match.start()
    else:
        card_text = f"{card_text.rstrip()}\n\n"
        start = end = len(card_text)
    return f"{card_text[:start]}{section}{card_text[end:]}".rstrip() + "\n"
