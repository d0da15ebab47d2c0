"""`apply` changes the labels and nothing else: its output equals the file as it would be with the right labels."""

import bz2
import gzip
import json
import lzma
from pathlib import Path
from zipfile import ZipFile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.chart import BarChart
from openpyxl.styles import Font

from . import file_support

TEXTS = ['Café {crashes}, "twice"', "Add a theme", "It hangs", "Spam", "Slow"]
BEFORE, AFTER = ["Bug", "Idea", "Bug", "Bug", "Idea"], ["Idea", "Idea", "Bug", None, "Idea"]
ANSWERS = {0: "Idea", 2: "Bug", 3: None}


def apply_answers(name, content=None, answers=ANSWERS, **options):
    return file_support.apply_answers(name, content, answers, **options)


def build_csv(labels, separator=",", end="\n"):
    frame = pd.DataFrame({"Summary": TEXTS, "Issue Type": labels, "Note": ["=1+1", "a\nb", "007", "", " x "]})
    return frame.to_csv(index=False, sep=separator, lineterminator=end)


@pytest.mark.parametrize(
    "serialize",
    [
        lambda labels: build_csv(labels, ";", "\r\n").encode("utf-8-sig"),
        lambda labels: ("\ufeff" + build_csv(labels, "\t")).encode("utf-16-be"),
        lambda labels: build_csv(labels, "|", "\r").encode("utf-16"),
        lambda labels: (
            "Export, all\n\n" + build_csv(labels).replace("It hangs", ",,\n\nIt hangs") + "Total: 5"
        ).encode(),
        lambda labels: f"```csv\n{build_csv(labels)}```\n".encode(),
        lambda labels: pd.DataFrame({"label": labels, "text": TEXTS}).to_csv(quoting=1).encode(),
        lambda labels: (
            "".join(f'"{a} \t{b or ""}\n' for a, b in zip("xabcde", ["label", *labels], strict=True))
            .replace('"x', "text")
            .encode()
        ),
    ],
)
def test_delimited_text_keeps_every_other_byte(serialize):
    assert apply_answers("rows.csv", serialize(BEFORE)).read_bytes() == serialize(AFTER)


def test_code_page_is_kept():
    content = build_csv(BEFORE).encode("cp1252")
    output = apply_answers("rows.csv", content, flags=["--encoding", "cp1252"], encoding="cp1252")
    assert output.read_bytes() == build_csv(AFTER).encode("cp1252")


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compression(suffix, module):
    output = apply_answers(f"rows.csv.{suffix}", module.compress(build_csv(BEFORE).encode()))
    assert module.decompress(output.read_bytes()).decode() == build_csv(AFTER)


@pytest.mark.parametrize(
    ("cell", "corrected", "discarded"),
    [
        ("p1, bug", "p1, Idea", "p1"),
        ("Bug; p1;ui", "Idea; p1;ui", "p1;ui"),
        ('["Bug", "p1"]', '["Idea", "p1"]', '["p1"]'),
        ("[{'name': 'p1'}, {'name': 'Bug'}]", "[{'name': 'p1'}, {'name': 'Idea'}]", "[{'name': 'p1'}]"),
    ],
)
def test_other_labels_in_a_list_are_kept(cell, corrected, discarded):
    pd.DataFrame({"text": TEXTS, "labels": [cell, "Idea", "Bug", cell, "Bug, Idea"]}).to_csv("rows.csv")
    output = apply_answers("rows.csv", classes=["Bug", "Idea"])
    assert pd.read_csv(output)["labels"].tolist() == [corrected, "Idea", "Bug", discarded, "Bug, Idea"]


def test_jiras_repeated_columns_and_a_class_that_needs_quotes():
    content = 'Summary,Issue key,Labels,Labels\na,A-1,p1,Bug\nb,A-2,"Billing, refunds",\nc,A-3,Bug\n'
    output = apply_answers("rows.csv", content, {0: "Billing, refunds", 2: None}, classes=["Bug", "Billing, refunds"])
    assert output.read_text() == content.replace("p1,Bug", 'p1,"Billing, refunds"').replace("3,Bug", "3,")


def test_discard_applies_to_one_of_several_duplicates():
    content = 'text,labels,n\nz,"a, p1",0\nx,a,1\nx,a,2\ny,b,3\nw,"p1, ui",4\n'
    assert apply_answers("rows.csv", content, {1: None}).read_text() == content.replace("a,2", ",2")


def build_label(name):
    return {"id": len(name), "name": name}


def build_github_issues(labels):
    pull = {"number": 9, "title": TEXTS[0], "labels": [build_label("Bug")], "pull_request": {}}
    rows = zip(range(5), TEXTS, labels, strict=True)
    return [
        pull,
        *({"number": n, "title": t, "labels": [*map(build_label, filter(None, ["p1", c]))]} for n, t, c in rows),
    ]


def build_graphql_response(labels):
    def build_connection(items):
        return {"totalCount": len(items), "edges": [{"node": item} for item in items]}

    issues = [issue | {"labels": build_connection(issue["labels"])} for issue in build_github_issues(labels)[1:]]
    return {"data": {"repository": {"issues": {"nodes": issues}}}}


def build_jira_response(labels):
    body = {"type": "doc", "version": 1, "content": [{"type": "text", "text": "} \\"}]}
    fields = [
        {"summary": text, "description": body, "issuetype": label and build_label(label)}
        for text, label in zip(TEXTS, labels, strict=True)
    ]
    return {"total": 5, "issues": [{"key": f"A-{n}", "fields": issue_fields} for n, issue_fields in enumerate(fields)]}


def build_annotated_records(labels):
    return [
        {"text": text, "label": [{"name": label, "by": text}] * bool(label)}
        for text, label in zip(TEXTS, labels, strict=True)
    ]


@pytest.mark.parametrize(
    "build_content", [build_github_issues, build_graphql_response, build_jira_response, build_annotated_records]
)
@pytest.mark.parametrize("layout", [{"indent": 2, "ensure_ascii": False}, {"separators": (",", ":")}])
def test_json_keeps_every_other_byte(build_content, layout):
    output = apply_answers("rows.json", json.dumps(build_content(BEFORE), **layout), classes=["Bug", "Idea"])
    assert output.read_text("utf-8") == json.dumps(build_content(AFTER), **layout)


def test_json_lines_with_numbers_as_labels():
    content = '{"text": "a", "label": 0, "x": 1.10}\r\n\r\n{"text":"b" , "label":1}\r\n{"label": 1, "text": "c"}'
    expected = content.replace('"label": 0', '"label": 1').replace(":1}", ":null}")
    assert apply_answers("rows.jsonl", content, {0: "1", 1: None}).read_bytes() == expected.encode()


@pytest.mark.parametrize(
    "column",
    [
        pa.array,
        lambda labels: pa.array(pd.Categorical(labels, ["Unused", "Idea", "Bug"], ordered=True)),
        lambda labels: pa.array([[build_label(label)] if label else [] for label in labels]),
    ],
)
def test_parquet_keeps_its_types_and_metadata(column):
    for name, labels in {"rows.parquet": BEFORE, "expected.parquet": AFTER}.items():
        table = pa.table({"text": TEXTS, "label": column(labels), "n": [2**60 + 1, None, 1, 2, 3]}, metadata={"a": "b"})
        pq.write_table(table, name, compression="zstd")
    output = apply_answers("rows.parquet")
    assert pq.read_table(output).equals(pq.read_table("expected.parquet"), check_metadata=True)
    assert pq.read_metadata(output).row_group(0).column(0).compression == "ZSTD"


def save_workbook(labels):
    book = openpyxl.Workbook()
    book.active.add_chart(BarChart())
    sheet = book.create_sheet("R&D")
    for row in [
        [],
        ["Export"],
        [None, "text", "label"],
        [],
        *([None, *pair, "=1+1"] for pair in zip(TEXTS, labels, strict=True)),
    ]:
        sheet.append(row)
    sheet["C5"].font = Font(bold=True)
    book.save("rows.xlsx")


@pytest.mark.parametrize(("old", "new"), [("Bug", "<R&D>"), (1, 2), (False, True)])
def test_a_workbook_keeps_its_other_cells_and_parts(old, new):
    save_workbook([old, new, old, old, new])
    output = apply_answers("rows.xlsx", answers={0: str(new), 3: None})
    sheet = openpyxl.load_workbook(output)["R&D"]
    assert [repr(cell.value) for cell in sheet["C"][4:]] == [*map(repr, [new, new, old, None, new])]
    assert sheet["C5"].font.bold and sheet["D5"].value == "=1+1" and sheet["A2"].value == "Export"
    with ZipFile("rows.xlsx") as before, ZipFile(output) as after:
        assert [name for name in before.namelist() if before.read(name) != after.read(name)] == [
            "xl/worksheets/sheet2.xml"
        ]


def test_the_summary_counts_duplicates_and_discards(capsys):
    apply_answers("rows.csv", "text,label\na,x\x1b[2J\na,x\x1b[2J\nb,y\nc,y\n", {0: "y", 3: None})
    printed = capsys.readouterr().out
    assert "corrected: 2 of 4" in printed and "2  x\\x1b[2J -> y" in printed and "discarded: 1" in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--output", "rows.csv", "--overwrite"], "is an input"),
        (["--output", "decisions.json", "--overwrite"], "is an input"),
        (["--output", "rows.xlsx"], "such as corrected.csv"),
        (["--label_column", "Note"], "one of the classes.*--label_column"),
        (["--text_columns", "Note"], "made for other data"),
    ],
)
def test_error_leaves_no_output(flags, message):
    with pytest.raises(SystemExit, match=message):
        apply_answers("rows.csv", build_csv(BEFORE), flags=flags)
    assert {path.name for path in Path().iterdir()} == {"rows.csv", "decisions.json"}
    assert Path("rows.csv").read_bytes() == build_csv(BEFORE).encode()


def test_a_copy_that_reads_back_differently_is_not_kept():
    with pytest.raises(SystemExit, match="would not read back"):
        apply_answers("rows.csv", build_csv(BEFORE), text_columns=["Summary", "Issue Type"])
    assert not Path("new-rows.csv").exists()
