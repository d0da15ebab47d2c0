"""The sections that the command adds to a model's card."""

from pathlib import Path

from ..files import atomic_path
from ..saving.model import CARD_FILE
from ..training.card_markdown import format_code_block, set_section
from ..training.model_card import PROCEDURE_TITLE
from .terminal import escape_control_characters

THRESHOLDS_TITLE = "Confidence thresholds"


def format_output(text: str) -> str:
    """Return Markdown that shows the command's output `text` as the terminal does."""
    return format_code_block(escape_control_characters(text))


def update_card(model_directory: Path, sections: dict[str, str]) -> None:
    """Set each of `sections`, from title to Markdown, in the model's card if it has one."""
    path = model_directory / CARD_FILE
    if not path.is_file():
        return
    text = path.read_text("utf-8")
    for title, body in sections.items():
        text = set_section(text, title, body, before=PROCEDURE_TITLE)
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")
