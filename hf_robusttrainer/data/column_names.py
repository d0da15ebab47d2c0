"""The default names of a table's columns, and how columns and rows are looked up and named in messages."""

import re

import pandas as pd

# In order of preference: the default, Jira, NLBSE'22 and GitHub.
TEXT_LAYOUTS = (
    ("text",),
    ("summary", "description"),
    ("issue_title", "issue_body"),
    ("title", "body", "description"),
)
LABEL_COLUMNS = ("label", "issue type", "work type", "fields.issuetype.name", "issue_label", "labels")
JIRA_KEYS = ("issue key", "work item key")
ID_COLUMNS = (*JIRA_KEYS, "key", "number", "id")
VERIFIED_LABEL = "verified_label"
CONSENSUS_LABEL = "consensus_label"
# Label Studio nests a record's input under `data`, and Jira and Argilla under `fields`.
FIELD_PREFIXES = ("data.", "fields.")
# A key of `DataFrame.attrs`: the row number that a spreadsheet shows for the row at index 0.
FIRST_ROW_NUMBER = "first_row_number"


def format_row(cells: pd.Series | pd.DataFrame, index: int) -> str:
    """Return the name of a row in a message, with the number that the user's editor shows."""
    return f"row {index + cells.attrs.get(FIRST_ROW_NUMBER, 1)}"


def normalize_column_name(name: object) -> str:
    """Return `name` in lower case, with each run of white space and underscores as one space."""
    return re.sub(r"[\s_\ufeff]+", " ", str(name)).strip().casefold()


def find_column(table: pd.DataFrame, *names: str) -> str | None:
    """Return the table's spelling of the first of `names` that it has, or `None`."""
    normalized_columns = [(column, normalize_column_name(column)) for column in table.columns]
    for name in names:
        normalized_name = normalize_column_name(name)
        matches = [column for column, normalized in normalized_columns if normalized == normalized_name]
        matches = [column for column in matches if column == name] or matches
        if len(matches) > 1:
            raise ValueError(f"Several columns are called {name!r}: {matches}. Rename or remove all but one.")
        if matches:
            return matches[0]
    return None


def find_field(table: pd.DataFrame, *names: str) -> str | None:
    """Like `find_column`, but also search under the `FIELD_PREFIXES`."""
    nested_names = [prefix + name for name in names for prefix in FIELD_PREFIXES]
    return find_column(table, *names, *nested_names)


def require_column(table: pd.DataFrame, flag: str, *names: str) -> str:
    """Like `find_field`, but raise an error that points to `flag` if the table has none of `names`."""
    column = find_field(table, *names)
    if column is None:
        columns = list(dict.fromkeys(table.columns))
        raise ValueError(f"There is no column {names[0]!r}. Name the right one with {flag}. The columns are {columns}.")
    return column
