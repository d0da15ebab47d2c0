"""Printing users' text safely. This module does not import Transformers."""

import re

# Control characters other than tab and line feed, and the bidirectional overrides.
CONTROL_CHARACTERS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    """Escape the characters that a terminal would interpret."""
    return CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def print_message(text: str) -> None:
    print(escape_control_characters(text), flush=True)
