"""The spellings of a label form one class, unless they differ in meaning."""

import pytest

from .file_support import apply_answers, create_reader, read_examples, read_labels


def build_csv(labels):
    return "text,label\n" + "".join(f"t{row},{label}\n" for row, label in enumerate(labels))


@pytest.mark.parametrize("task", ["single_label", "multi_label"])
@pytest.mark.parametrize(
    "names",
    [["mW", "MW"], ["m²", "m2"], ["10 mWh", "10 MWh"], ["MBps", "Mbps"], ["H₂", "H2"], ["mw", "mW", "MW"]],
)
def test_distinct_symbols_stay_distinct(names, task):
    labels = [names[0], *names]
    expected = [[name] for name in labels] if task == "multi_label" else labels
    assert read_labels("rows.csv", task, content=build_csv(labels)) == expected


@pytest.mark.parametrize(
    "spellings",
    [["bug", "Bug", "BUG"], ["GitHub", "Github", "github"], ["iOS", "ios"], ["UI", "ui", "Ui"], ["P1", "\uff30\uff11"]],
)
def test_spellings_are_merged_and_reported(spellings):
    examples = read_examples("rows.csv", build_csv([spellings[0], *spellings, "other"]))
    assert examples.rows["label"].tolist() == [spellings[0]] * (len(spellings) + 1) + ["other"]
    assert f"{spellings[1]!r} as {spellings[0]!r}" in examples.describe()


def test_classes_option_keeps_two_spellings_apart():
    examples = read_examples("rows.csv", build_csv(["Co", "CO", "Co"]), classes=["Co", "CO"])
    assert examples.rows["label"].tolist() == ["Co", "CO", "Co"]
    assert "differ only in letter case: ['Co', 'CO']" in examples.describe()


def test_evaluation_does_not_score_another_symbol_as_a_class():
    read_examples("rows.csv", build_csv(["mW", "MW", "KW"]))
    reader = create_reader()
    examples = reader.get_evaluation_examples(reader.read_table("rows.csv"), ["MW", "kw"])
    assert examples.rows["label"].tolist() == ["MW", "kw"]
    assert "1 of classes that the model lacks, such as ['mW']" in examples.describe()


def test_apply_changes_one_symbol_to_another():
    output = apply_answers("rows.csv", build_csv(["mW", "MW", "mW", "m2", "m²"]), {0: "MW", 3: "m²"})
    assert output.read_text("utf-8") == build_csv(["MW", "MW", "mW", "m²", "m²"])


def test_each_cause_of_exclusion_has_its_own_count():
    content = 'text,labels\na,bug\nb,idea\n,bug\n,idea\nc,\nd,"bug,idea"\ne,"idea,bug"\nf,"bug;idea"\n' + "g,p1\n" * 4
    assert read_examples("rows.csv", content, classes=["bug", "idea"]).describe() == (
        "Read 2 labelled rows in 2 classes. Left out: 1 with no label; 2 with no text; 3 with several labels (choose "
        "among them with --classes); 4 of classes outside --classes, such as ['p1']."
    )
