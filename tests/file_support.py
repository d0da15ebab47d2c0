"""Helpers for the tests that read and write users' files."""

from pathlib import Path

from datasets import Dataset

from hf_robusttrainer import Decisions
from hf_robusttrainer.annotations.identity import compute_fingerprints
from hf_robusttrainer.data.example_reader import ExampleReader
from hf_robusttrainer.tasks import get_class_names, get_file_column
from robusttrainer.__main__ import main


def create_reader(task="single_label", **options):
    return ExampleReader(file_column=get_file_column(task), **options)


def read_examples(name, content=None, **options):
    """Write `content` to the file `name` if it is given, and return the file's training examples."""
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    reader = create_reader(**options)
    return reader.get_training_examples(reader.read_table(str(name)))


def read_pairs(name, content=None, **options):
    examples = read_examples(name, content, **options)
    return list(zip(examples.rows["text"], examples.label_format.to_answers(examples.rows["label"]), strict=True))


def read_labels(name, task="single_label", **options):
    return [label for _, label in read_pairs(name, task=task, **options)]


def apply_answers(name, content, answers, flags=(), **options):
    """Run `apply` with decisions that give `answers` to the examples that `options` read. Return the copy's path."""
    examples, reader = read_examples(name, content, **options), create_reader(**options)
    identities = Dataset.from_pandas(examples.rows.filter(["id", "text"]), preserve_index=False)
    fingerprints = compute_fingerprints(identities, identities.column_names)
    old_labels = examples.label_format.to_answers(examples.rows["label"])
    entries = [
        {"row": row, "fingerprint": f"{fingerprints[row]:016x}", "was": old_labels[row], "label": label}
        for row, label in answers.items()
    ]
    text_columns = reader.get_text_columns(reader.read_table(name))
    decisions = Decisions(
        get_class_names(examples.rows), identities.column_names, entries, text_columns, task=reader.file_column.task
    )
    decisions.save("decisions.json", overwrite=True)
    main(["apply", name, "--decisions", "decisions.json", "--output", f"new-{name}", *flags])
    return Path(f"new-{name}")
