"""A damaged or unusual file is read correctly in little memory, or ends the command with one line."""

import csv
import errno
import gzip
import io
import os
import tracemalloc
from http.client import IncompleteRead
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from hf_robusttrainer.cli.spreadsheet import to_csv
from hf_robusttrainer.data import public
from hf_robusttrainer.errors import explain_errors, plain_errors

from .file_support import apply_answers, read_pairs

CSV = "text,label\n" + "".join(f"crash {row},bug\nhow {row},question\n" for row in range(40))
FRAME = pd.read_csv(io.StringIO(CSV))


def get_exit_message(name, content=None):
    with pytest.raises(SystemExit) as exit_info, plain_errors():
        read_pairs(name, content)
    return str(exit_info.value)


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("header", "suffix", "line", "message"),
    [
        ("text,label,note", ",", "hello, it crashes,bug,", "row 4 has 4 cells"),
        ("text,label,,", ",,", "hello, it crashes,bug,,", "row 4 has 5 cells"),
        ("text,label", "", "hello, it crashes,", "row 4 has 3 cells"),
        ("text,label,note", "", "hello, it crashes,bug", "row 4, 'label' holds 'it crashes'"),
    ],
)
def test_unquoted_comma_creates_no_class(header, suffix, line, message):
    content = f"{header}\na,bug{suffix}\nb,bug{suffix}\n{line}\nc,idea{suffix}\nd,idea{suffix}\n"
    assert message in get_exit_message("rows.csv", content)


def test_unique_amounts_are_not_mistaken_for_damage():
    content = "text,label,count\na,2,7\nb,2,8\nc,1.25,9\nd,1.25,9\ne,5,2\nf,1.2,1"
    assert [label for _, label in read_pairs("rows.csv", content, task="regression")] == [2, 2, 1.25, 1.25, 5, 1.2]


def test_delimiter_at_the_end_of_every_row_is_accepted():
    assert read_pairs("rows.csv", "text,label\na,x,\nb,y,\n") == [("a", "x"), ("b", "y")]


def test_workbook_escapes_are_decoded_and_encoded():
    texts = ["first_x000D_\nsecond", "see _x0041_", "c"]
    pd.DataFrame({"text": texts, "label": ["bug_x000D_", "bug", "a_x005F_x0041_"]}).to_excel("rows.xlsx", index=False)
    expected = [("first second", "bug"), ("see _x0041_", "bug"), ("c", "a_x0041_")]
    assert read_pairs("rows.xlsx") == expected
    assert read_pairs(apply_answers("rows.xlsx", None, {0: "a_x0041_"})) == [
        ("first second", "a_x0041_"),
        *expected[1:],
    ]


def test_csv_output_quotes_a_lone_carriage_return():
    texts = ["progress 10%\r=1+2", "\r=1+2", "two\nlines", "=1+2"]
    output = to_csv(pd.DataFrame({"text": texts, "score": 0.5}))
    rows = list(csv.reader(io.StringIO(output, newline="")))
    assert [text for text, _ in rows[1:]] == [texts[0], "'\r=1+2", "two\nlines", "'=1+2"]


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("rows.parquet", FRAME.to_parquet),
        ("rows.xlsx", FRAME.to_excel),
        ("rows.csv.gz", FRAME.to_csv),
        ("rows.json", lambda name: FRAME.to_json(name, orient="records")),
    ],
)
@pytest.mark.parametrize("fraction", [0.5, 0.98])
def test_truncated_file(name, save, fraction):
    save(name)
    content = Path(name).read_bytes()
    assert "download it again" in get_exit_message(name, content[: int(len(content) * fraction)]).lower()


def test_csv_that_is_truncated_within_its_last_label():
    assert "'quest', which is the start of another" in get_exit_message("rows.csv", CSV[:-4])
    assert len(read_pairs("rows.csv", CSV[:-1])) == 80


def test_truncated_download_of_a_public_dataset(monkeypatch):
    class TruncatedResponse(io.BytesIO):
        def read(self):
            raise IncompleteRead(b"PK", 100)

    monkeypatch.setattr(public, "urlopen", lambda url, timeout: TruncatedResponse())
    monkeypatch.setattr(public, "cached_assets_path", lambda name: Path("cache"))
    with pytest.raises(SystemExit, match=r"Could not download.*IncompleteRead"), plain_errors():
        public.load_herzig()
    assert not Path("cache/herzig/datasets.zip").exists()
    Path("data/herzig").mkdir(parents=True)
    Path("data/herzig/datasets.zip").write_bytes(b"PK")
    with pytest.raises(SystemExit, match=r"datasets\.zip is damaged or truncated"), plain_errors():
        public.load_herzig("data")


def test_lone_surrogate_in_json():
    content = '{"text": "fine \\ud83d\\ude00", "label": "a"}\n{"text": "cut \\ud83d", "label": "b"}\n'
    assert "row 2 holds the lone surrogate \\ud83d" in get_exit_message("rows.jsonl", content)
    assert "lone surrogate" in get_exit_message("rows.csv", 'text,label\na,x\nb,"[""\\ud83d""]"\n')
    assert read_pairs("rows.jsonl", content.replace("cut \\ud83d", "cut"))[0] == ("fine \U0001f600", "a")


@pytest.mark.parametrize("suffix", [".ods", ".xls"])
def test_unsupported_spreadsheet_format(suffix):
    assert "Save the file as .xlsx or CSV" in get_exit_message(f"rows{suffix}", "PK")


def test_small_compressed_file_needs_little_memory():
    Path("rows.csv.gz").write_bytes(gzip.compress(CSV.encode()))
    assert measure_peak_bytes(lambda: read_pairs("rows.csv.gz")) < 20 * 2**20


def test_distant_workbook_cell_needs_little_memory():
    workbook = openpyxl.Workbook()
    for row in [("text", "label"), ("a", "x"), ("b", "y")]:
        workbook.active.append(row)
    workbook.active["XFD20000"] = "note"
    workbook.save("rows.xlsx")
    assert measure_peak_bytes(lambda: read_pairs("rows.xlsx")) < 20 * 2**20
    assert read_pairs(apply_answers("rows.xlsx", None, {0: "y", 1: "x"})) == [("a", "y"), ("b", "x")]


def test_full_disk_in_apply_is_not_blamed_on_the_encoding(monkeypatch):
    def fail_to_write(path, content):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    Path("rows.csv").write_text(CSV)
    monkeypatch.setattr(Path, "write_bytes", fail_to_write)
    with pytest.raises(SystemExit, match="disk is full"):
        apply_answers("rows.csv", None, {0: "question"})
    assert {path.name for path in Path().iterdir()} == {"rows.csv", "decisions.json"}


def test_full_disk_in_a_library_is_not_blamed_on_the_input():
    with pytest.raises(SystemExit, match="disk is full"), plain_errors(), explain_errors("Damaged", RuntimeError):
        raise RuntimeError(f"I/O error: {os.strerror(errno.ENOSPC)} (os error 28)")


def test_programming_error_keeps_its_traceback():
    with pytest.raises(ValueError, match="invalid literal"), plain_errors():
        int("x")
