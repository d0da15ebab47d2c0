"""The exports of labelling tools are read, and `apply` writes them back as the tool would."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest

from .file_support import apply_answers, read_examples, read_labels, read_pairs

CLASSES = ["billing, refunds", "login", "shipping"]
BILLING, LOGIN, SHIPPING = CLASSES


def to_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def build_label_studio_rows(annotations_by_task):
    """Each task has a list of (annotator, choices). The CSV and JSON-MIN exports have a row for each annotation."""
    rows = []
    for task_id, annotations in enumerate(annotations_by_task):
        for annotator, choices in annotations:
            label = choices[0] if len(choices) == 1 else {"choices": choices}
            metadata = {"annotation_id": len(rows) + 1, "annotator": annotator, "id": task_id, "lead_time": 2.5}
            rows.append(metadata | {"text": f"t{task_id}", "topic": label})
    return rows


def export_label_studio_csv(annotations_by_task):
    frame = pd.DataFrame(build_label_studio_rows(annotations_by_task))
    frame["topic"] = [json.dumps(cell) if isinstance(cell, dict) else cell for cell in frame["topic"]]
    return frame.to_csv(index=False, lineterminator="\n")


def export_label_studio_min(annotations_by_task):
    return json.dumps(build_label_studio_rows(annotations_by_task))


def export_label_studio_json(annotations_by_task):
    def build_annotation(annotator, choices, was_cancelled=False):
        result = {"from_name": "topic", "to_name": "text", "type": "choices", "value": {"choices": choices}}
        comment = {"from_name": "comment", "to_name": "text", "type": "textarea", "value": {"text": ["ok"]}}
        return {"completed_by": annotator, "was_cancelled": was_cancelled, "result": [comment, result]}

    skipped = build_annotation(9, ["skipped"], was_cancelled=True)
    tasks = [
        {
            "id": task_id,
            "annotations": [skipped, *(build_annotation(*annotation) for annotation in annotations)],
            "data": {"text": f"t{task_id}"},
        }
        for task_id, annotations in enumerate(annotations_by_task)
    ]
    return json.dumps(tasks, indent=2)


def export_argilla(annotations_by_task, is_multi_label):
    records = []
    for task_id, annotations in enumerate(annotations_by_task):
        responses = [
            {"value": choices if is_multi_label else choices[0], "user_id": str(annotator)}
            for annotator, choices in annotations
        ]
        records.append({"id": str(task_id), "fields": {"text": f"t{task_id}"}, "responses": {"topic": responses}})
    return records


def export_flat_argilla(annotations_by_task, is_multi_label):
    records = []
    for record in export_argilla(annotations_by_task, is_multi_label):
        responses = record["responses"]["topic"]
        records.append(
            {
                "id": record["id"],
                "text": record["fields"]["text"],
                "topic.responses": [response["value"] for response in [responses[0], *responses]],
                "topic.responses.users": ["9", *(response["user_id"] for response in responses)],
                "topic.responses.status": ["discarded"] + ["submitted"] * len(responses),
            }
        )
    return records


def export_prodigy_choices(annotations_by_task):
    return to_json_lines(
        {"text": f"t{task_id}", "accept": choices, "answer": "accept", "_task_hash": 1, "_annotator_id": annotator}
        for task_id, annotations in enumerate(annotations_by_task)
        for annotator, choices in annotations
    )


EXPORTS = {
    "label_studio.csv": lambda tasks, _: export_label_studio_csv(tasks),
    "label_studio_min.json": lambda tasks, _: export_label_studio_min(tasks),
    "label_studio.json": lambda tasks, _: export_label_studio_json(tasks),
    "argilla.json": lambda tasks, is_multi_label: json.dumps(export_argilla(tasks, is_multi_label)),
    "prodigy.jsonl": lambda tasks, _: export_prodigy_choices(tasks),
}
FLAT_EXPORTS = {
    "argilla_flat.jsonl": lambda tasks, is_multi_label: to_json_lines(export_flat_argilla(tasks, is_multi_label)),
    "argilla_flat.csv": lambda tasks, is_multi_label: pd.DataFrame(export_flat_argilla(tasks, is_multi_label)).to_csv(),
}


@pytest.mark.parametrize("name", [*EXPORTS, *FLAT_EXPORTS])
@pytest.mark.parametrize(
    ("task", "before", "after"),
    [
        ("single_label", [[BILLING], [LOGIN], [SHIPPING]], [[LOGIN], [BILLING], [SHIPPING]]),
        ("multi_label", [[BILLING], [LOGIN, SHIPPING], [LOGIN]], [[BILLING, LOGIN], [SHIPPING], [LOGIN]]),
    ],
)
def test_export_with_one_annotator_is_read_and_written(name, task, before, after):
    is_multi_label = task == "multi_label"

    def export(label_lists):
        return (EXPORTS | FLAT_EXPORTS)[name]([[(1, choices)] for choices in label_lists], is_multi_label)

    def to_answers(label_lists):
        return label_lists if is_multi_label else [choices[0] for choices in label_lists]

    assert read_labels(name, task, content=export(before)) == to_answers(before)
    output = apply_answers(name, None, dict(enumerate(to_answers(after))), task=task)
    assert read_labels(output, task) == to_answers(after)
    if name == "label_studio.csv":
        # A cell that was quoted stays quoted.
        assert pd.read_csv(output).equals(pd.read_csv(io.StringIO(export(after))))
    elif name in EXPORTS:
        assert output.read_text() == export(after)


VOTES = [[(1, [LOGIN]), (2, [LOGIN])], [(1, [LOGIN]), (2, [SHIPPING])], [(2, [SHIPPING])]]


@pytest.mark.parametrize("name", [*EXPORTS, *FLAT_EXPORTS])
def test_several_annotators_become_sources(name):
    content = (EXPORTS | FLAT_EXPORTS)[name](VOTES, False)
    examples = read_examples(name, content)
    assert examples.rows["text"].tolist() == ["t0", "t1", "t2"] and examples.label_column is None
    assert examples.get_annotations().to_numpy().tolist() == [
        [0, "annotator 1", 0],
        [0, "annotator 2", 0],
        [1, "annotator 1", 0],
        [1, "annotator 2", 1],
        [2, "annotator 2", 1],
    ]
    output = apply_answers(name, None, {1: SHIPPING})
    assert read_examples(output).get_annotations().equals(examples.get_annotations())
    consensus = read_examples(output, label_column="consensus_label").get_majority_labels()
    assert consensus.tolist() == [LOGIN, SHIPPING, SHIPPING]


def test_argilla_parquet():
    for name, labels in {"before.parquet": [LOGIN, SHIPPING], "after.parquet": [SHIPPING, LOGIN]}.items():
        records = export_argilla([[(1, [label])] for label in labels], is_multi_label=False)
        pd.DataFrame([{"text": r["fields"]["text"], "topic": r["responses"]["topic"]} for r in records]).to_parquet(
            name
        )
    output = apply_answers("before.parquet", None, {0: SHIPPING, 1: LOGIN})
    assert pd.read_parquet(output).to_json() == pd.read_parquet("after.parquet").to_json()


def test_label_studio_question_is_named_when_there_are_several():
    content = export_label_studio_json([[(1, [LOGIN])], [(1, [SHIPPING])], []])
    content = content.replace('"textarea"', '"rating"')
    with pytest.raises(ValueError, match=r"several questions: \['comment', 'topic'\].*--label_column"):
        read_pairs("tasks.json", content)
    labels = read_labels("tasks.json", label_column="topic", text_columns=["text"], keep_unlabelled=True)
    assert labels == [LOGIN, SHIPPING, None]


def build_doccano_csv(cells):
    return "id,text,label\n" + "".join(f"{row},t{row},{cell}\n" for row, cell in enumerate(cells))


def test_doccano_csv_joins_labels_with_a_hash():
    Path("rows.csv").write_text(build_doccano_csv(["C#", "java#C#", "C##java", "java", "sql#java"]))
    assert read_labels("rows.csv", "multi_label") == [["C#"], ["C#", "java"], ["C#", "java"], ["java"], ["java", "sql"]]
    assert "3 with several labels" in read_examples("rows.csv").describe()
    output = apply_answers("rows.csv", None, {0: ["C#", "sql"], 2: ["java"]}, task="multi_label")
    assert output.read_text() == build_doccano_csv(["C##sql", "java#C#", "java", "java", "sql#java"])


def test_hash_within_a_class_name_is_no_delimiter():
    names = ["team#1", "team#2", "issue #4", "F#"]
    assert read_labels("rows.csv", "multi_label", content=build_doccano_csv(names)) == [[name] for name in names]


def test_doccano_json_lines():
    records = [{"id": 1, "data": "a", "label": ["x"]}, {"id": 2, "data": "b", "label": ["y"]}]
    assert read_pairs("rows.jsonl", to_json_lines(records)) == [("a", "x"), ("b", "y")]


def export_prodigy_binary(answers):
    return to_json_lines(
        {"text": f"t{row}", "label": label, "_task_hash": row, "answer": answer}
        for row, (label, answer) in enumerate(answers)
    )


def test_prodigy_rejected_and_ignored_rows_have_no_label():
    answers = [("x", "reject"), ("x", "accept"), ("y", "ignore"), ("y", "accept"), ("y", "reject"), ("y", "accept")]
    examples = read_examples("rows.jsonl", export_prodigy_binary(answers), keep_unlabelled=True)
    assert examples.rows["text"].tolist() == ["t1", "t3", "t5"]
    assert "1 that the annotator ignored; 2 that the annotator rejected" in examples.describe()
    output = apply_answers("rows.jsonl", None, {1: "x", 2: None})
    assert output.read_text() == export_prodigy_binary([*answers[:3], ("x", "accept"), answers[4], ("y", "ignore")])
    with pytest.raises(ValueError, match="binary Prodigy export"):
        read_examples("rows.jsonl", task="multi_label")


def test_answer_column_outside_prodigy_excludes_no_row():
    assert read_labels("rows.csv", content="text,label,answer\na,x,accept\nb,y,reject\n") == ["x", "y"]


def test_prodigy_export_with_one_label_has_the_answers_as_classes():
    content = export_prodigy_binary([("SPAM", "accept"), ("SPAM", "ignore"), ("SPAM", "reject")])
    assert read_pairs("rows.jsonl", content) == [("t0", "accept"), ("t2", "reject")]
    output = apply_answers("rows.jsonl", None, {0: "reject", 1: "accept"})
    assert output.read_text() == export_prodigy_binary([("SPAM", "reject"), ("SPAM", "ignore"), ("SPAM", "accept")])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda records: json.dumps({"bugs": records, "faults": []}),
        lambda records: json.dumps({"response": {"tickets": records, "users": [{"id": 1}] * 5}}),
        lambda records: to_json_lines({"bugs": [record]} for record in records),
    ],
)
def test_records_under_any_key(wrap):
    def export(components):
        return wrap([{"id": row, "summary": f"t{row}", "component": name} for row, name in enumerate(components)])

    assert read_pairs("bugs.json", export("xy"), label_column="component") == [("t0", "x"), ("t1", "y")]
    output = apply_answers("bugs.json", None, {0: "y"}, ["--label_column", "component"], label_column="component")
    assert output.read_text() == export("yy")
