"""Lists of labels and numbers are read, and written back, in the notation of the file."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from .file_support import apply_answers, read_examples, read_labels


def build_csv(cells, header="text,labels"):
    return "".join(f"{line}\n" for line in [header, *(f"t{row},{cell}" for row, cell in enumerate(cells))])


BEFORE = [["[Type] Bug", "p1"], [], ["ui"], ["ui", "p1"], ["p1"]]
AFTER = [["[Type] Bug", "p1", "ui"], ["p1", "ui"], [], ["ui", "[Type] Bug"], None]


def serialize_in_cells(write):
    return lambda lists: build_csv(
        '"N/A"' if names is None else '"' + write(names).replace('"', '""') + '"' for names in lists
    )


def serialize_as_jira(lists):
    width = max(len(names or []) for names in lists)
    cells = [[f"A-{row}", *(["N/A"] if names is None else names), *[""] * width] for row, names in enumerate(lists)]
    return build_csv(
        [",".join([*line[: width + 1], "Task"]) for line in cells], f"text,Issue key{',Labels' * width},Issue Type"
    )


def serialize_as_json(write, **layout):
    def serialize(lists):
        objects = [names and [{"id": len(name), "name": name} for name in names] for names in lists]
        labels = [None if items is None else write(items) for items in objects]
        return json.dumps([{"text": f"t{row}", "labels": cell} for row, cell in enumerate(labels)], **layout)

    return serialize


@pytest.mark.parametrize(
    ("name", "serialize"),
    [
        ("rows.csv", serialize_in_cells(", ".join)),
        ("rows.csv", serialize_in_cells(";".join)),
        ("rows.csv", serialize_in_cells(repr)),
        ("rows.csv", serialize_in_cells(lambda names: json.dumps(names, separators=(",", ":")))),
        ("rows.csv", serialize_in_cells(lambda names: str(np.array(names)))),
        ("rows.csv", serialize_as_jira),
        ("rows.json", serialize_as_json(list, separators=(",", ":"))),
        ("rows.json", serialize_as_json(list, indent=2)),
        (
            "rows.json",
            serialize_as_json(lambda items: {"totalCount": len(items), "edges": [{"node": i} for i in items]}),
        ),
    ],
)
def test_lists_are_read_and_written_in_the_notation_of_the_file(name, serialize):
    Path(name).write_text(serialize(BEFORE))
    assert read_labels(name, "multi_label") == [sorted(names) for names in BEFORE]
    assert apply_answers(name, None, dict(enumerate(AFTER)), task="multi_label").read_text() == serialize(AFTER)


def test_a_label_goes_into_a_cell_that_is_not_stored():
    Path("rows.csv").write_text("text,labels\nt0,a;b\nt1\n")
    assert apply_answers("rows.csv", None, {1: ["b"]}, task="multi_label").read_text() == "text,labels\nt0,a;b\nt1,b\n"
    pd.DataFrame({"labels": ["a;b", None], "text": ["t0", "t1"]}).to_excel("rows.xlsx", index=False)
    assert pd.read_excel(apply_answers("rows.xlsx", None, {1: ["a", "b"]}, task="multi_label"))["labels"].tolist() == [
        "a;b",
        "a;b",
    ]


@pytest.mark.parametrize(
    ("before", "numbers", "after"),
    [
        (['"1,50"', '"-2,25"', '"1.000,00"'], [1.5, -2.25, 1000], ['"3,50"', '"4,00"', '""']),
        (["1.500 ", " \u22122.250", "1\u00a0000.000"], [1.5, -2.25, 1000], ["3.500", " 4.000", ""]),
        (["1", "2", "3"], [1, 2, 3], ["3.5", "4", ""]),
    ],
)
def test_numbers_are_read_and_written_in_the_notation_of_the_file(before, numbers, after):
    Path("rows.csv").write_text(build_csv(before, "text,label"), "utf-8")
    assert read_labels("rows.csv", "regression") == numbers
    assert apply_answers("rows.csv", None, {0: 3.5, 1: 4, 2: None}, task="regression").read_text() == build_csv(
        after, "text,label"
    )


@pytest.mark.parametrize(
    ("task", "before", "after"),
    [("regression", [1, 2, 3], [1.5, 2, None]), ("multi_label", [["a"], [], ["b"]], [["a", "b"], ["a"], None])],
)
def test_parquet(task, before, after):
    pd.DataFrame({"text": ["t0", "t1", "t2"], "label": before}).to_parquet("rows.parquet")
    assert read_labels(str(apply_answers("rows.parquet", None, dict(enumerate(after)), task=task)), task) == after[:2]


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl", "rows.xlsx", "rows.parquet"])
def test_numbers_keep_all_digits(name):
    frame = pd.DataFrame({"text": ["a", "b", "c"], "label": [123456789.01, 16777216.0, 0.1]})
    writers = {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}
    writers["jsonl"] = lambda path: frame.to_json(path, orient="records", lines=True, double_precision=2)
    writers[name.partition(".")[2]](name)
    output = apply_answers(name, None, {1: 16777217.0, 2: 654321.99}, task="regression")
    assert read_labels(output, "regression") == [123456789.01, 16777217.0, 654321.99]


def test_decisions_files_may_order_their_classes_differently():
    content = build_csv(["x", "y", "z"])
    apply_answers("rows.csv", content, {0: ["x", "y"]}, task="multi_label", classes=["z", "y", "x"])
    Path("decisions.json").rename("earlier.json")
    flags = ["--decisions", "earlier.json", "decisions.json", "--overwrite"]
    output = apply_answers("rows.csv", None, {1: ["z"]}, flags, task="multi_label")
    assert read_labels(output, "multi_label") == [["x", "y"], ["z"], ["z"]]


def test_superscript_is_not_a_digit():
    with pytest.raises(ValueError, match="row 3, 'label' holds '10²'"):
        read_examples("rows.csv", build_csv(["1", "10²"], "text,label"), task="regression")
