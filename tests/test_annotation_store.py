"""Several reviewers and models: the annotation store, merged decisions, and a shared decisions file."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from hf_robusttrainer import Decisions, LabelReport, apply_decisions
from hf_robusttrainer.annotations.store import Annotation, AnnotationStore
from hf_robusttrainer.review.decisions_file import DecisionsFile

from .report_fixtures import create_dataset, create_report

PATH = Path("decisions.json")


def get_labels(store):
    return {index: annotation.label for index, annotation in store.resolve_labels().items()}


def get_answers(decisions):
    return sorted((entry["row"], entry.get("source", ""), entry["label"]) for entry in decisions.entries)


def get_verified_labels(dataset):
    return {index: row["label"] for index, row in enumerate(dataset) if row["label_verified"]}


@pytest.fixture
def report():
    return create_report(create_dataset())


def test_both_reviewers_answers_are_kept_and_undo_removes_only_one():
    store = AnnotationStore()
    for index, label, source in [(0, "a", "ann"), (0, "b", "bob"), (1, "a", "ann"), (1, "b", "bob"), (1, "a", "bob")]:
        store.add_annotation(index, label, source)
    assert get_labels(store) == {1: "a"} and store.compute_agreement() == (1, 2)
    assert [(item.source, item.label) for item in store.get_disagreements()[0]] == [("ann", "a"), ("bob", "b")]
    store.remove_annotation(0, "ann")
    store.remove_annotation(0, "ann")
    assert get_labels(store) == {0: "b", 1: "a"} and not store.get_disagreements()


def test_a_settlement_keeps_all_answers_and_can_be_changed_undone_or_reopened():
    store = AnnotationStore()
    store.add_annotation(0, "a", "ann", sampling_probability=0.25)
    store.add_annotation(0, "b", "bob")
    store.settle_disagreement(0, "b", "ann")
    assert get_labels(store) == {0: "b"} and store.resolve_labels()[0].sampling_probability == 0.25
    assert len(store.get_annotations()) == 3 and store.compute_agreement() == (0, 1) and not store.get_votes()
    reopened = store.copy()
    reopened.add_annotation(0, "c", "carol")
    assert [item.label for item in reopened.get_disagreements()[0]] == ["b", "c"]
    store.add_annotation(0, "c", "ann")
    assert get_labels(store) == {0: "c"} and [item.label for item in store.get_annotations()] == ["a", "b", "c"]
    store.remove_annotation(0, "ann")
    assert [item.label for item in store.get_disagreements()[0]] == ["a", "b"]


@pytest.mark.parametrize("order", [["ann", "bob"], ["bob", "ann"]])
def test_changing_an_earlier_check_does_not_overrule_a_reviewer_who_confirms_it(order):
    store = AnnotationStore([Annotation(0, "a")])
    for source in order:
        store.add_annotation(0, {"ann": "b", "bob": "a"}[source], source)
    assert {item.source for item in store.get_disagreements()[0]} == {"ann", "bob"}
    store.remove_annotation(0, "bob")
    assert get_labels(store) == {0: "b"}
    store.remove_annotation(0, "ann")
    assert store.get_annotations() == [Annotation(0, "a")]


def test_a_renamed_reviewer_keeps_their_answers():
    store = AnnotationStore([Annotation(2, "a", "guest")])
    for index, source in [(0, "guest"), (1, "guest"), (1, "ann")]:
        store.add_annotation(index, "a", source)
    store.rename_source("guest", "ann")
    assert store.get_annotated_indices("ann") == [0, 1] and store.get_annotated_indices("guest") == [2, 1]


@pytest.mark.parametrize("sources", [["", "", "", ""], ["ann", "bob", "ann", "bob"], ["ann", "", "", "ann"]])
def test_each_round_overrules_the_last_however_the_files_are_combined(report, sources):
    dataset, rounds = create_dataset(), []
    for source, label in zip(sources, [1, 1, 2, 0], strict=True):
        rounds.append(report.decide({0: label}, source=source))
        report = report.with_annotations(rounds[-1])
        assert report.rows["label"][0] == label and report.rows["verified"][0]
        for files in (rounds, rounds[-1:], [Decisions.merge(*rounds)]):
            assert get_verified_labels(apply_decisions(dataset, *files)) == {0: label}


def test_a_models_answers_verify_and_discard_nothing(report):
    store = report.annotations.create_store()
    for row, label in enumerate(["question", None, "bug"]):
        store.add_annotation(row, label, "llm", sampling_probability=0.1, is_human=False)
    store.add_annotation(2, "feature", "llm")
    report.annotations.to_decisions(store).save(PATH)
    reviewed, updated = apply_decisions(create_dataset(), PATH), report.with_annotations(PATH)
    assert get_verified_labels(reviewed) == {2: 1} and reviewed["label"][:2] == [0, 1]
    assert not any(reviewed["label_check_chance"]) and not updated.rows["check_chance"].any()
    assert updated.progress().checked == 1 and not updated.is_discarded.any() and {0, 1} <= set(updated.queue.index)
    assert updated.get_source_answers([0, 1, 2]) == [{"llm": "question"}, {}, {"llm": "bug"}]
    assert get_answers(updated.decide({})) == get_answers(Decisions.load(PATH))


def test_merged_files_keep_disagreements_until_someone_settles_them(report):
    report.decide({0: "feature", 1: "bug"}, source="ann").save("ann.json")
    report.decide({0: None, 1: "bug"}, source="bob").save("bob.json")
    merged = Decisions.merge("ann.json", "bob.json", "ann.json")
    assert len(merged.entries) == 4
    disputed = LabelReport.load(report.with_annotations(merged).save("saved"))
    assert disputed.disagreements().values.tolist() == [[0, "ann", "feature"], [0, "bob", None]]
    assert disputed.rows["verified"][:2].tolist() == [False, True] and "reviewers disagree: 1" in str(disputed)
    settled = disputed.decide({0: "question"}, source="carol")
    assert len(settled.entries) == 5 and disputed.with_annotations(settled).source_annotations is None
    assert get_verified_labels(apply_decisions(create_dataset(), "ann.json", "bob.json", settled)) == {0: 2, 1: 0}
    with pytest.raises(ValueError, match="Only decisions for the same report"):
        Decisions.merge(merged, create_report(create_dataset(class_names=["a", "b"])).decide({}))


def test_unnamed_reviewers_who_disagree_become_numbered_sources(report):
    files = [report.decide({0: label}) for label in ("feature", "question")]
    assert get_answers(Decisions.merge(*files)) == [(0, "reviewer 1", "feature"), (0, "reviewer 2", "question")]
    disputed = report.with_annotations(files[0]).with_annotations(files[1])
    assert disputed.rows["label"][0] == 0 and not disputed.rows["verified"][0]
    assert disputed.get_source_answers([0]) == [{"reviewer 1": "feature", "reviewer 2": "question"}]


def test_a_source_that_changes_its_answer_between_files_is_logged(report, warnings):
    merged = Decisions.merge(*(report.decide({0: label}, source="ann") for label in ("feature", "question")))
    assert get_answers(merged) == [(0, "ann", "question")] and "changes 1 earlier answers" in warnings.text


def test_settings_pass_from_the_saved_report_to_its_decisions():
    settings = {"input_file": "issues.csv", "label_column": "Issue Type", "classes": ["bug", "feature"]}
    report = LabelReport.load(create_report(create_dataset(), settings=settings).save("saved"))
    with DecisionsFile(report, PATH).edit() as store:
        store.add_annotation(0, "bug")
    assert Decisions.load(PATH).settings == report.decide({}).settings == settings


def test_two_writers_share_a_file_without_loss_and_an_undo_stays_undone(report):
    # Each object opens its own lock file descriptor, as separate processes do.
    files = {"ann": DecisionsFile(report, PATH), "llm": DecisionsFile(report, PATH)}

    def annotate_rows(source):
        for row in range(30):
            with files[source].edit() as store:
                store.add_annotation(row, "bug", source, is_human=source == "ann")

    with ThreadPoolExecutor(2) as executor:
        list(executor.map(annotate_rows, files))
    assert len(Decisions.load(PATH).entries) == 60
    files["llm"].read()
    with files["ann"].edit() as store:
        store.remove_annotation(0, "ann")
    with files["llm"].edit() as store:
        store.add_annotation(40, None, "llm", is_human=False)
    assert sorted(files["ann"].read().get_annotated_indices("ann")) == list(range(1, 30))


def test_a_failed_edit_changes_nothing(report):
    file = DecisionsFile(report, PATH)
    with pytest.raises(ValueError, match="'pink'"), file.edit() as store:
        store.add_annotation(0, "bug")
        store.add_annotation(1, report.annotations.parse_label(1, "pink"))
    assert not PATH.exists() and not file.read().get_annotations()


def test_a_file_that_something_else_overwrites_is_merged_or_renamed(report):
    file = DecisionsFile(report, PATH)
    with file.edit() as store:
        store.add_annotation(0, "bug", "ann")
    report.decide({1: "bug"}, source="bob").save(PATH, overwrite=True)
    file.read()
    assert get_answers(Decisions.load(PATH)) == [(0, "ann", "bug"), (1, "bob", "bug")]
    PATH.write_text("my notes")
    report.decide({2: "bug"}, source="carol").save("carol.json")
    file.merge("carol.json")
    assert len(Decisions.load(PATH).entries) == 3 and Path("decisions-2.json").read_text() == "my notes"
    assert "decisions-2.json" in file.notice


@pytest.mark.parametrize("class_count", [3, 77])
@pytest.mark.parametrize("skipped_ranks", [[], [0, 1, 2], list(range(0, 30, 3))])
def test_every_answer_from_the_queue_counts_as_sampled(class_count, skipped_ranks):
    report = create_report(create_dataset(1000, [f"class {index}" for index in range(class_count)]))
    rows = np.delete(report.to_check(35)["row"].to_numpy(), skipped_ranks).tolist()
    suspects = [row for row in report.suspects(15)["row"] if row not in report.queue.index[:100]]
    decisions = report.decide(dict.fromkeys(rows + suspects, 0))
    assert {entry["row"] for entry in decisions.entries if "chance" in entry} == set(rows)


@pytest.mark.parametrize("suspect_count", [20, 100, 150])
def test_the_top_suspects_do_not_count_as_sampled(suspect_count):
    report = create_report(create_dataset(300))
    decisions = report.decide(dict.fromkeys(report.suspects(suspect_count)["row"], 0))
    assert sum("chance" in entry for entry in decisions.entries) < 10


def test_promoting_rare_classes_does_not_bias_the_weighted_sample():
    rare_fractions = []
    for row_count in range(1000, 1040):
        dataset = create_dataset(row_count, [f"class {index}" for index in range(100)])
        report = create_report(dataset)
        report.rows["label"] = report.rows["label"].where(report.rows["label"] < 5, 0)
        queue = report.queue[:25]
        is_rare = report.rows["label"][queue.index] > 0
        assert is_rare.sum() >= 4
        rare_fractions.append(np.average(is_rare, weights=1 / queue["chance"]))
    assert np.mean(rare_fractions) == pytest.approx(0.04, abs=0.01)


@pytest.mark.parametrize(
    ("header", "entry", "cause"),
    [
        ({"entries": None}, {}, "'entries' is missing"),
        ({"entries": [7]}, {}, "entry 7 is not an object"),
        ({"identity_columns": [1]}, {}, "not a list of names"),
        ({"task": "ranking"}, {}, "task 'ranking'"),
        ({"task": "regression"}, {}, "not a regression label"),
        ({"class_examples": {"bug": ["zz"]}}, {}, "'zz'"),
        ({}, {"fingerprint": "xyz"}, "'xyz'"),
        ({}, {"chance": "high"}, "chance='high'"),
        ({}, {"chance": -1}, "not a probability"),
        ({}, {"label": ["bug"]}, "not a single_label label"),
        ({}, {"settles": ["pink"]}, "'pink'"),
        ({}, {"source": 5}, "source=5"),
        ({}, {"is_human": False}, "needs a source"),
    ],
)
def test_a_damaged_decisions_file_names_the_cause(report, header, entry, cause):
    content = report.decide({0: "bug"}).to_dict()
    PATH.write_text(json.dumps(content | {"entries": [content["entries"][0] | entry]} | header))
    with pytest.raises(ValueError, match=f"decisions.json is damaged: .*{cause}"):
        Decisions.load(PATH)


def test_truncated_and_corrupted_files_are_called_damaged(report):
    report.decide({0: "bug"}).save(PATH)
    PATH.write_bytes(PATH.read_bytes()[:-20])
    with pytest.raises(ValueError, match=r"decisions\.json is damaged"):
        Decisions.load(PATH)
    path = report.save("saved") / "_label_report.parquet"
    Path("saved/_pictures.arrow").write_bytes(b"ARROW1")
    with pytest.raises(ValueError, match=r"_pictures\.arrow is damaged"):
        LabelReport.load("saved")
    content = path.read_bytes()
    for damaged_content in (b"", content[:-100], content[:100] + bytes(50) + content[150:]):
        path.write_bytes(damaged_content)
        with pytest.raises(ValueError, match=r"_label_report\.parquet is damaged"):
            LabelReport.load("saved")


def test_a_disagreement_with_an_earlier_check_survives_reopening_without_duplicates(report):
    checked = report.with_annotations(report.decide({0: "feature", 1: "feature"}))
    report.decide({0: "question"}).save(PATH)
    for label, source in [("bug", "ann"), ("feature", "bob"), ("feature", "bob")]:
        with DecisionsFile(checked, PATH).edit() as store:
            store.add_annotation(1, label, source)
    assert get_answers(Decisions.load(PATH)) == [
        (0, "reviewer 1", "feature"),
        (0, "reviewer 2", "question"),
        (1, "", "feature"),
        (1, "ann", "bug"),
        (1, "bob", "feature"),
    ]


def test_a_file_that_repeats_an_overruled_answer_does_not_revive_it(report):
    report = report.with_annotations(report.decide({0: "feature"}))
    report = report.with_annotations(report.decide({0: "question"}, source="ann"))
    assert get_labels(report.annotations.create_store(report.decide({}))) == {0: "question"}


def test_two_settlements_of_one_disagreement_disagree_until_a_third(report):
    report = report.with_annotations(report.decide({0: 1}, source="ann"), report.decide({0: 2}, source="bob"))
    report = report.with_annotations(report.decide({0: 1}, source="carol"), report.decide({0: 2}, source="dan"))
    assert report.disagreements()["source"].tolist() == ["carol", "dan"]
    assert report.annotations.get_overruling_keys(0) == {"settles": ["feature", "question"], "revision": 1}
    assert get_verified_labels(apply_decisions(create_dataset(), report.decide({0: 1}, source="eve"))) == {0: 1}
