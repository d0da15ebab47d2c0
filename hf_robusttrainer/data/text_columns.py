"""Finding a table's text and id columns, and joining them into the model's input."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from .cells import normalize_name, normalize_text
from .column_names import ID_COLUMNS, TEXT_LAYOUTS, find_column, find_field, require_column

# Early releases of doccano export the text as `data`.
OLD_DOCCANO_COLUMNS = {"id", "data", "label"}


@dataclass(frozen=True)
class TextColumns:
    """The columns that hold a table's text. Without `text_columns`, they are found by their default names."""

    text_columns: Sequence[str] | None = None

    def get_text_columns(self, table: pd.DataFrame) -> list[str]:
        if self.text_columns:
            return [require_column(table, "--text_columns", name) for name in self.text_columns]
        if set(table.columns) == OLD_DOCCANO_COLUMNS:
            return ["data"]
        layouts = [names for find in (find_column, find_field) for names in TEXT_LAYOUTS if find(table, names[0])]
        first_name, *other_names = layouts[0] if layouts else TEXT_LAYOUTS[0]
        other_columns = [column for name in other_names if (column := find_field(table, name))]
        return [require_column(table, "--text_columns", first_name), *other_columns]

    def get_texts(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the column `text`, with white space collapsed, and `id` if the table has one."""
        row_cells = zip(*(table[name].tolist() for name in self.get_text_columns(table)), strict=True)
        rows = pd.DataFrame({"text": [normalize_text(list(cells)).strip() for cells in row_cells]}, table.index)
        if id_column := find_column(table, *ID_COLUMNS):
            rows.insert(0, "id", table[id_column].map(normalize_name))
        return rows
