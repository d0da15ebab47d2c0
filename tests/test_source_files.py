"""Label sources, unlabelled rows and verified labels in a user's file."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from .file_support import apply_answers, create_reader, read_examples, read_labels


def get_votes(examples, rows=None):
    return examples.get_annotations(rows).to_numpy().tolist()


def get_majority_answers(examples):
    return examples.label_format.to_answers(examples.get_majority_labels())


def test_source_columns_beside_a_label_column():
    content = "text,label,llm,rule\na,bug,Idea,-1\nb,idea,,bug\nc,,bug,\nd,,,\n"
    examples = read_examples("rows.csv", content, source_columns=["llm", "rule", "label"])
    assert examples.label_column == "label"
    assert examples.label_format.to_array(examples.rows["label"]).tolist() == [0, 1, -100]
    assert get_votes(examples) == [[0, "llm", 1], [1, "rule", 0], [2, "llm", 0]]
    assert get_votes(examples, examples.rows.iloc[[2, 0]]) == [[1, "llm", 1], [0, "llm", 0]]
    assert "Label sources: 2, with 3 labels. Left out: 1 with no label." in examples.describe()


def test_source_columns_need_no_label_column():
    content = "text,ann,bob,cy\na,x,y,y\nb,x,z,\nc,,,\n"
    examples = read_examples("rows.csv", content, source_columns=["ann", "bob", "cy"], keep_unlabelled=True)
    assert examples.label_column is None and examples.rows["label"].cat.categories.tolist() == ["x", "y", "z"]
    assert get_majority_answers(examples) == ["y", None, None]
    assert "Read 2 labelled rows in 3 classes. Kept 1 rows with no label." in examples.describe()


@pytest.mark.parametrize("ids", [[7, 8, 7, 8, 8, 8], range(6)])
def test_one_row_for_each_vote(ids):
    votes = {"text": list("ababbb"), "worker": ["ann", "ann", "bob", "bob", "cy", "ann"], "label": list("xxxyxy")}
    pd.DataFrame({"id": ids, **votes, "verified_label": [None, None, "x", None, None, None]}).to_csv("rows.csv")
    examples = read_examples("rows.csv", annotator_column="worker")
    assert examples.rows["text"].tolist() == ["a", "b"]
    assert get_votes(examples) == [[0, "ann", 0], [0, "bob", 0], [1, "bob", 1], [1, "cy", 0], [1, "ann", 1]]
    assert examples.label_format.to_answers(examples.rows["verified_label"]) == ["x", None]


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
@pytest.mark.parametrize(("column", "options"), [("label", {}), ("votes", {"source_columns": ["votes"]})])
def test_lists_of_votes_in_a_cell(name, column, options):
    frame = pd.DataFrame({"text": ["a", "b"], column: [["x", "x", "y"], ["x", "y"]]})
    (frame.to_csv if name.endswith("csv") else frame.to_parquet)(name)
    examples = read_examples(name, **options)
    assert [(row, label) for row, _, label in get_votes(examples)] == [(0, 0), (0, 0), (0, 1), (1, 0), (1, 1)]
    assert get_majority_answers(examples) == ["x", None]


def test_delimited_votes_in_a_cell():
    examples = read_examples("rows.csv", 'text,votes\na,"x, x, y"\nb,x;y\nc,y\n', source_columns=["votes"])
    assert get_majority_answers(examples) == ["x", None, "y"] and len(examples.votes) == 6


def test_lists_of_votes_beside_lists_of_annotators():
    records = [{"text": "a", "label": ["x", "y"], "by": ["ann", "bob"]}, {"text": "b", "label": ["y"], "by": ["bob"]}]
    examples = read_examples("rows.json", json.dumps(records), annotator_column="by")
    assert get_votes(examples) == [[0, "ann", 0], [0, "bob", 1], [1, "bob", 1]]


def test_multi_label_sources():
    content = "text,ann,bob,cy\na,x;y,x,x\nb,[],y,\nc,,,\n"
    options = {"task": "multi_label", "source_columns": ["ann", "bob", "cy"], "keep_unlabelled": True}
    examples = read_examples("rows.csv", content, **options)
    assert [label for _, _, label in get_votes(examples)] == [[1, 1], [1, 0], [1, 0], [0, 0], [0, 1]]
    assert get_majority_answers(examples) == [["x"], None, None]
    assert (examples.label_format.to_array(examples.rows["label"]) == -100).all()


def test_regression_sources():
    content = 'text;ann;votes\na;654321,99;"[1, 2]"\nb;-1;\n'
    examples = read_examples("rows.csv", content, task="regression", source_columns=["ann", "votes"])
    assert [label for _, _, label in get_votes(examples)] == [654321.99, 1, 2, -1]
    assert get_majority_answers(examples) == [2, -1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source_columns": ["llm"]}, "row 3, the source 'llm' names the unknown class 'bgu'. Did you mean 'bug'"),
        ({"source_columns": ["empty"]}, "source column 'empty' has no label in any row"),
        ({"source_columns": ["absent"]}, "no column 'absent'.*--source_columns"),
        ({"annotator_column": "empty"}, "No row names an annotator in the column 'empty'"),
    ],
)
def test_source_errors_name_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        read_examples("rows.csv", "text,label,llm,empty\na,bug,bug,\nb,idea,bgu,\n", **options)


def test_evaluation_uses_the_majority_vote():
    Path("rows.csv").write_text("text,ann,bob\na,x,x\nb,x,y\nc,z,y\n")
    reader = create_reader(source_columns=["ann", "bob"])
    examples = reader.get_evaluation_examples(reader.read_table("rows.csv"), ["x", "y"])
    assert examples.rows["label"].to_dict() == {0: "x", 2: "y"} and "1 whose votes are tied" in examples.describe()


def test_verified_label_keeps_a_row_without_a_label():
    examples = read_examples("rows.csv", "text,label,verified_label\na,x,y\nb,y,unsure\nc,,x\n")
    assert examples.label_format.to_answers(examples.rows["verified_label"]) == ["y", None, "x"]
    assert "ignored: 1, such as ['unsure']" in examples.describe()


@pytest.mark.parametrize("task", ["single_label", "multi_label"])
@pytest.mark.parametrize("content", ["text\na\nb\n", "text,label\na,\nb,\n"])
def test_file_without_labels_needs_classes(task, content):
    options = {"task": task, "keep_unlabelled": True}
    examples = read_examples("rows.csv", content, classes=["x", "y"], **options)
    assert examples.describe() == "Read 2 rows with no label." and examples.rows["label"].isna().all()
    with pytest.raises(ValueError, match="--classes"):
        read_examples("rows.csv", **options)


def save_table(frame, name):
    writers = {
        ".csv": lambda: frame.to_csv(name, index=False),
        ".xlsx": lambda: frame.to_excel(name, index=False),
        ".parquet": lambda: frame.to_parquet(name),
        ".jsonl": lambda: Path(name).write_text("".join(row.dropna().to_json() + "\n" for _, row in frame.iterrows())),
    }
    writers[Path(name).suffix]()


@pytest.mark.parametrize("name", ["rows.csv", "rows.xlsx", "rows.parquet", "rows.jsonl"])
@pytest.mark.parametrize("labels", [{}, {"label": ["x", None, None]}])
def test_apply_labels_unlabelled_rows(name, labels):
    save_table(pd.DataFrame({"text": ["a", "b", "c"], **labels}), name)
    options = {"classes": ["x", "y"], "keep_unlabelled": True}
    output = apply_answers(name, None, {0: "x", 2: "y"}, **options)
    assert read_labels(output, **options) == ["x", None, "y"]


@pytest.mark.parametrize("content", ["text\nhello, world\nb\nc\n", 'text,label\n"hello, world",\nb,\nc,\n'])
def test_apply_writes_the_first_label_lists_as_json(content):
    options = {"task": "multi_label", "classes": ["x", "y"], "keep_unlabelled": True}
    output = apply_answers("rows.csv", content, {0: ["x", "y"], 1: []}, **options)
    assert output.read_text() == 'text,label\n"hello, world","[""x"", ""y""]"\nb,[]\nc,\n'


def test_apply_appends_numbers_with_the_decimal_mark_of_the_votes():
    content, flags = "text;ann;bob\na;1,5;2\nb;3;3\n", ["--source_columns", "ann", "bob"]
    output = apply_answers("rows.csv", content, {1: 654321.99}, flags, task="regression", source_columns=flags[1:])
    assert output.read_text() == "text;ann;bob;consensus_label\na;1,5;2;1,75\nb;3;3;654321,99\n"


def test_apply_appends_a_column_to_votes_and_keeps_every_other_byte():
    content = 'Export\r\ntext,worker,label,note\r\n"a",ann,x\r\n\r\na,bob,y,\r\nb,ann,y,ok\r\nc,ann,x,'
    output = apply_answers(
        "rows.csv", content, {0: "y", 2: None}, ["--annotator_column", "worker"], annotator_column="worker"
    )
    expected = "Export\r\ntext,worker,label,note,consensus_label\r\n"
    expected += '"a",ann,x,,y\r\n\r\na,bob,y,,y\r\nb,ann,y,ok,y\r\nc,ann,x,,'
    assert output.read_bytes() == expected.encode()


def test_missing_labels_survive_a_round_trip_through_arrays():
    for task, cell in {"single_label": "x", "multi_label": "x;y", "regression": "0.1"}.items():
        content = f"text,label\na,{cell}\nb,N/A\nc,2\n"
        examples = read_examples("rows.csv", content, task=task, keep_unlabelled=True)
        file_column, labels = examples.label_format, examples.rows["label"]
        restored = file_column.from_array(file_column.to_array(labels), labels)
        assert file_column.to_answers(restored) == file_column.to_answers(labels)
        assert np.flatnonzero(restored.isna()).tolist() == [1]
