"""Editing Excel. One sheet's XML is patched, since saving with openpyxl drops charts, shapes and formula results."""

import posixpath
import re
from bisect import bisect_left
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import escape
from zipfile import ZipFile

from openpyxl.utils import column_index_from_string, coordinate_to_tuple, get_column_letter

from ..grids import find_header_index
from ..workbooks import read_sheet
from .edit import Edit, iterate_changed_cells, replace_spans

CELL = re.compile(r"<(?P<prefix>\w+:|)c(?P<attributes>\s[^>]*?)(?:/>|>(?P<content>.*?)</(?P=prefix)c>)", re.DOTALL)
ADDRESS = re.compile(r"""\sr=["'](\w+)""")
CELL_TYPE = re.compile(r"""\st=["'](\w+)["']""")
DIMENSION_END = re.compile(r"""(dimension ref=["'][A-Z]+\d+:)([A-Z]+)""")
PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
# XML cannot hold control characters, and Excel would decode a literal _xHHHH_.
NEEDS_ESCAPE = re.compile(r"[\0-\x08\x0b-\x1f]|_(?=x[0-9A-Fa-f]{4}_)")
BOOLEANS = {"False": "0", "True": "1"}
MAX_COLUMN_NUMBER = 16384


def _find_related_part(archive: ZipFile, part: str, attribute: str, ending: str) -> str:
    directory, name = posixpath.split(part)
    links = ElementTree.fromstring(archive.read(posixpath.join(directory, "_rels", f"{name}.rels")))
    target = next(link.attrib["Target"] for link in links if f"/{link.attrib[attribute]}".endswith(f"/{ending}"))
    return posixpath.normpath(posixpath.join("/", directory, target)).lstrip("/")


def _find_sheet_part(archive: ZipFile, sheet_name: str) -> str:
    workbook_part = _find_related_part(archive, "", "Type", "officeDocument")
    sheets = ElementTree.fromstring(archive.read(workbook_part)).iterfind(".//{*}sheet")
    attributes = next(sheet.attrib for sheet in sheets if sheet.attrib["name"] == sheet_name)
    relationship_id = next(value for key, value in attributes.items() if key.endswith("}id"))
    return _find_related_part(archive, workbook_part, "Id", relationship_id)


def _serialize_cell(old_cell: re.Match[str], text: str) -> str:
    """Keep the old cell's style. A number or a boolean stays one, and no text becomes a formula."""
    prefix, type_match = old_cell["prefix"], CELL_TYPE.search(old_cell["attributes"])
    cell_type = type_match[1] if type_match else "n"
    start_tag = f"<{prefix}c{CELL_TYPE.sub('', old_cell['attributes'])}"
    if not text:
        return f"{start_tag}/>"
    if (cell_type == "n" and PLAIN_NUMBER.fullmatch(text)) or (cell_type == "b" and text in BOOLEANS):
        return f'{start_tag} t="{cell_type}"><{prefix}v>{BOOLEANS.get(text, text)}</{prefix}v></{prefix}c>'
    content = escape(NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text))
    inline_string = f'<{prefix}is><{prefix}t xml:space="preserve">{content}</{prefix}t></{prefix}is>'
    return f'{start_tag} t="inlineStr">{inline_string}</{prefix}c>'


def _insert_empty_cells(xml: str, addresses: Iterable[str]) -> str:
    """A sheet stores no empty cells, so insert each missing one of `addresses` beside another cell of its row."""
    stored_cells = {
        coordinate_to_tuple(address[1]): (cell.start(), cell.end(), cell["prefix"])
        for cell in CELL.finditer(xml)
        if (address := ADDRESS.search(cell["attributes"]))
    }
    coordinates, insertions = sorted(stored_cells), dict[tuple[int, int], str]()
    for coordinate, name in sorted((coordinate_to_tuple(name), name) for name in addresses):
        if stored_cells and coordinate not in stored_cells:
            next_index = bisect_left(coordinates, coordinate)
            is_first_in_row = not next_index or coordinates[next_index - 1][0] != coordinate[0]
            start, end, prefix = stored_cells[coordinates[next_index if is_first_in_row else next_index - 1]]
            span = (start, start) if is_first_in_row else (end, end)
            insertions[span] = insertions.get(span, "") + f'<{prefix}c r="{name}"/>'
    return replace_spans(xml, insertions)


def _replace_cells(xml: str, texts_by_address: dict[str, str], source: Path) -> str:
    def replace_cell(cell: re.Match[str]) -> str:
        address = ADDRESS.search(cell["attributes"])
        if not address or address[1] not in texts_by_address:
            return cell[0]
        if f"<{cell['prefix']}f" in (cell["content"] or ""):
            raise ValueError(
                f"The label in cell {address[1]} of {source} is a formula, which a correction would erase. "
                "Paste the column as values first."
            )
        return _serialize_cell(cell, texts_by_address[address[1]])

    return CELL.sub(replace_cell, _insert_empty_cells(xml, texts_by_address))


def _extend_dimension(xml: str, column_number: int) -> str:
    """Make the sheet's stored range include `column_number`, since some readers stop at its end."""

    def extend(match: re.Match[str]) -> str:
        return match[1] + get_column_letter(max(column_number, column_index_from_string(match[2])))

    return DIMENSION_END.sub(extend, xml, count=1)


def write_workbook(edit: Edit, output: Path) -> None:
    sheet = read_sheet(edit.source, edit.known_names)
    grid, column_numbers, changed_cells = sheet.grid, sheet.column_numbers, []
    if edit.is_new_column:
        if sheet.free_column_number > MAX_COLUMN_NUMBER:
            raise ValueError(
                f"{edit.source} has a cell in its last column, XFD, so {edit.column!r} cannot be appended."
            )
        header_index = find_header_index(grid, edit.known_names)
        changed_cells.append((header_index, len(column_numbers), edit.column))
        grid[header_index].append(edit.column)
        column_numbers.append(sheet.free_column_number)
    changed_cells += iterate_changed_cells(grid, edit)
    texts_by_address = {
        f"{get_column_letter(column_numbers[column_index])}{row_index + 1}": text
        for row_index, column_index, text in changed_cells
    }
    with ZipFile(edit.source) as archive, ZipFile(output, "w") as copy:
        sheet_part = _find_sheet_part(archive, sheet.name)
        for member in archive.infolist():
            content = archive.read(member)
            if member.filename == sheet_part:
                xml = _replace_cells(content.decode(), texts_by_address, edit.source)
                if edit.is_new_column:
                    xml = _extend_dimension(xml, sheet.free_column_number)
                content = xml.encode()
            copy.writestr(member, content)
