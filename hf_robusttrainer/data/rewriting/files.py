"""Applying edits to a copy of a file in any format, which is kept only if it reads back as expected."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ..tables import JSON_SUFFIXES, WORKBOOK_SUFFIXES, get_format_suffixes
from ..text_files import read_text
from .delimited import edit_delimited
from .edit import Edit
from .parquet import write_parquet
from .records import edit_json
from .workbook import write_workbook


def _write_edit(edit: Edit, encoding: str | None, output: Path) -> None:
    suffix, _ = get_format_suffixes(edit.source)
    if suffix == ".parquet":
        write_parquet(edit, output)
    elif suffix in WORKBOOK_SUFFIXES:
        write_workbook(edit, output)
    else:
        file = read_text(edit.source, encoding)
        edit_text = edit_json if suffix in JSON_SUFFIXES else edit_delimited
        try:
            file.write(edit_text(file.text, edit), output)
        except UnicodeEncodeError as error:
            raise ValueError(
                f"A corrected label holds {error.object[error.start]!r}, which {file.encoding} cannot encode. "
                f"Save {edit.source.name} as UTF-8."
            ) from error


def write_edited_copy(
    edits: Sequence[Edit], encoding: str | None, is_correct: Callable[[Path], bool], output: Path
) -> None:
    """Apply `edits` to a temporary copy of their file, and move it to `output` if `is_correct` accepts it."""
    source = edits[0].source
    output.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=output.parent) as directory:
        path = source
        for number, edit in enumerate(edits):
            copy = Path(directory, str(number) + "".join(get_format_suffixes(source)))
            _write_edit(replace(edit, source=path), encoding, copy)
            path = copy
        if not is_correct(path):
            raise ValueError(
                f"A corrected copy of {source} would not read back with the same texts and the new labels, so none "
                "was written. Save the file as CSV, with the label in a column of its own."
            )
        path.replace(output)
