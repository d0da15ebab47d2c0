"""The review page with several reviewers, tabs, rounds and label sources, in a real browser."""

from collections import Counter
from pathlib import Path

import numpy as np
from playwright.sync_api import expect

from hf_robusttrainer import Decisions, apply_decisions

from .page_driver import (  # noqa: F401
    backend,
    browser,
    create_driver,
    download_directory,
    driver,
    get_labels,
    with_both_backends,
    with_server,
)
from .page_support import (
    CLASS_NAMES,
    assign_columns,
    get_dataset,
    get_report,
    get_task_dataset,
    get_task_report,
    get_true_label,
    open_session,
)
from .support import build_trainer
from .task_support import build_task_trainer

# Ruff takes the imported fixtures for redefined names.
# ruff: noqa: F811


def get_applied_labels(decisions, indices):
    dataset = apply_decisions(get_dataset(), decisions)
    return [(dataset[index]["label"], dataset[index]["label_verified"]) for index in indices]


@with_server
def test_two_reviewers_get_their_own_rows_and_settle_their_overlap(create_driver):
    ann = create_driver().open_report(get_report()).enter_name("Ann")
    ann_answers = ann.answer_rows(10)
    bob = create_driver().open_url(ann.page.url)
    expect(bob.page.locator("#reviewer")).to_be_visible()
    bob.enter_name("Bob")
    assert len(set(ann.listed_rows) & set(bob.listed_rows)) == 2
    bob_answers = bob.answer_rows(9, shift=1)
    disputed_row = bob.current_row
    assert disputed_row in ann_answers and "Ann" not in bob.page.inner_text("#workspace")
    bob_answers |= bob.answer_rows(1, shift=1)
    decisions = bob.read_decisions()
    assert get_labels(decisions, "Ann") == ann_answers and get_labels(decisions, "Bob") == bob_answers
    assert not get_applied_labels(decisions, [disputed_row])[0][1]

    bob.press("u")
    decisions = bob.read_decisions()
    assert get_labels(decisions, "Ann") == ann_answers and len(decisions.entries) == 19
    bob.answer_rows(1, shift=1)

    ann.expect_text("#agreement", "0 of the 1 row")
    ann.expect_text("header", "(19 in all)")
    ann.click("Disagreements (1)")
    assert ann.listed_rows == [disputed_row]
    ann.click("Bob:")
    ann.expect_text("#card", "No disagreements")
    decisions = ann.read_decisions()
    assert [entry["source"] for entry in decisions.entries if entry["row"] == disputed_row] == ["Ann", "Bob", "Ann"]
    assert get_applied_labels(decisions, [disputed_row]) == [(CLASS_NAMES.index(bob_answers[disputed_row]), True)]
    ann.press("u")
    ann.expect_text("#views", "Disagreements (1)")
    assert get_labels(ann.read_decisions(), "Ann") == ann_answers

    for reviewer in (ann, bob.reload()):
        reviewer.click("Top suspects")
    assert ann.listed_rows and not set(ann.listed_rows) & set(bob.listed_rows)
    bob.expect_text("#show-reviewer", "Bob")


@with_both_backends
def test_decisions_before_the_name_move_to_it_and_stay_with_it(driver):
    rows = driver.open_report(get_report()).listed_rows
    driver.press(*"xx")
    driver.enter_name("Ann").expect_text("#position", "2 of 25 done")
    assert get_labels(driver.read_decisions(), "Ann") == {rows[0]: None, rows[1]: None}
    driver.enter_name("Bob").expect_text("#counts", "0 checked")
    driver.enter_name("Ann").expect_text("#counts", "2 checked")


def test_an_offline_file_is_split_between_two_people_and_merged(create_driver):
    ann = create_driver().open_report(get_report()).enter_name("Ann", shard=(1, 2))
    bob = create_driver().open_url(ann.page.url).enter_name("Bob", shard=(2, 2))
    ann_answers, bob_answers = ann.answer_rows(12), bob.answer_rows(12, shift=1)
    overlap = ann_answers.keys() & bob_answers.keys()
    assert len(overlap) == 2
    for reviewer, path in ((ann, "ann.json"), (bob, "bob.json")):
        reviewer.download_decisions().save(path)
        reviewer.expect_text("#save-status", "Downloaded")
        reviewer.reload().click("Top suspects")
    assert not set(ann.listed_rows) & set(bob.listed_rows)
    bob.press("u")
    bob.expect_text("#save-status", "Saved in this browser")
    bob.click("Finish")
    bob.expect_text("#finish", "--decisions decisions-bob.json")

    with open_session() as session:
        session.file.merge("ann.json", "bob.json")
    merged = Decisions.load("saved/decisions.json")
    assert get_labels(merged, "Ann") == ann_answers and get_labels(merged, "Bob") == bob_answers
    ann.open_report(get_report().update(merged), "merged").click("Disagreements (2)")
    assert set(ann.listed_rows) == overlap
    ann.click("Ann:")
    ann.click("Ann:")
    expected = [(CLASS_NAMES.index(ann_answers[index]), True) for index in overlap]
    settled = ann.download_decisions()
    assert get_applied_labels(settled, overlap) == expected
    # A later round can overrule a settlement.
    bob.open_report(get_report().update(settled), "settled").click("Checked")
    bob.select_row(min(overlap))
    bob.click("Bob:")
    expected = [(CLASS_NAMES.index(bob_answers[min(overlap)]), True)]
    assert get_applied_labels(bob.download_decisions(), [min(overlap)]) == expected


@with_both_backends
def test_two_tabs_of_one_reviewer_add_to_each_other(driver, create_driver):
    first, second = driver.open_report(get_report()).listed_rows[:2]
    other_tab = create_driver(driver.page.context).open_url(driver.page.url)
    driver.press("x")
    other_tab.select_row(second)
    other_tab.press("1")
    driver.expect_text("#counts", "2 checked")
    assert driver.read_labels() == {first: None, second: "red"}


@with_both_backends
def test_an_earlier_rounds_checks_can_be_seen_and_overruled(driver):
    earlier = get_report().decide({3: None, 5: "red", 8: "red"})
    driver.open_report(get_report().update(earlier)).click("Checked")
    assert driver.listed_rows == [8, 5, 3]
    driver.expect_text("header", "(3 in all)")
    driver.press(*"23u")
    driver.select_row(3)
    driver.expect_text("#reviewer-answers", "Unnamed reviewer: Discarded")
    driver.press("3")
    dataset = apply_decisions(get_dataset(), earlier, driver.read_decisions())
    labels = [(dataset[index]["label"], dataset[index]["label_verified"]) for index in (3, 5, 8)]
    assert labels == [(2, True), (0, True), (1, True)]


def test_storage_keeps_each_rounds_decisions_when_another_rounds_file_opens(driver):
    round_one = get_report()
    round_two = round_one.update(round_one.decide({3: None, 5: "red"}))
    driver.open_report(round_two, "two").press(*"xx")
    driver.click("Checked")
    driver.select_row(5)
    driver.press("2")
    driver.open_report(round_one, "one").expect_text("#counts", "0 checked")
    driver.press("c")
    driver.open_report(directory="two").expect_text("#counts", "3 checked")
    labels = driver.read_labels()
    assert len(labels) == 4 and labels[3] is None and labels[5] == "blue"


def test_storage_offers_undownloaded_decisions_after_a_later_round_replaces_the_file(driver):
    first, second = driver.open_report(get_report()).listed_rows[:2]
    driver.press("x")
    downloaded = driver.download_decisions()
    driver.press("x")
    driver.open_report(get_report().update(downloaded)).expect_text("#other-rounds", "1 decision from another round")
    driver.click("Add to this round")
    expect(driver.page.locator("#other-rounds")).to_be_hidden()
    assert driver.read_labels() == {first: None, second: None}


def test_storage_of_release_0_2_is_offered(driver):
    driver.open_report(get_report())
    entry = get_report().decide({7: None}).entries[0] | {"time": 1}
    store_entry = "entry => localStorage.setItem(`robusttrainer:${pageData.datasetKey}:7`, JSON.stringify(entry))"
    driver.page.evaluate(store_entry, entry)
    driver.reload().click("Add to this round")
    assert driver.read_labels() == {7: None}


def test_storage_separates_reports_with_other_labels(driver):
    driver.open_report(get_report()).press("x")
    driver.reload().expect_text("#counts", "1 checked, 0 corrected, 1 discarded")
    driver.open_report(assign_columns(label=np.roll(get_report().rows["label"], 1))).expect_text("#counts", "0 checked")
    driver.open_report(get_report()).expect_text("#counts", "1 checked")


def test_storage_that_refuses_writes_is_reported_and_the_download_works(driver):
    driver.page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full') }")
    index = driver.open_report(get_report()).current_row
    driver.press("x")
    driver.expect_text("#error", "Download them")
    assert get_labels(driver.enter_name("Ann").read_decisions(), "Ann") == {index: None}


def test_a_second_rounds_multi_label_download_has_the_first_rounds_discards(driver):
    dataset = get_task_dataset("multi_label")
    first = driver.open_report(get_task_report("multi_label")).current_row
    driver.press("x")
    round_two = build_task_trainer("multi_label", apply_decisions(dataset, driver.download_decisions())).audit()
    second = driver.open_report(round_two, "two").current_row
    driver.press("x")
    expected_texts = Counter(dataset["text"]) - Counter([dataset[first]["text"], round_two.rows["text"][second]])
    assert Counter(apply_decisions(dataset, driver.download_decisions())["text"]) == expected_texts


@with_both_backends
def test_a_models_answers_are_shown_as_a_source_and_never_as_checks(driver):
    report = get_report()
    decisions = report.annotate(lambda texts: ["green"] * len(texts), max_rows=96, source="tiny-llm")
    if driver.backend == "server":
        report.save("saved")
        decisions.save(Path("saved/decisions.json"))
        driver.open_report().expect_text("#views", "Sources")
        driver.reload()
    else:
        driver.open_report(report.update(decisions))
    driver.search(f"T-{max(get_labels(decisions))}")
    driver.expect_text("#sources-field", "not verified")
    driver.expect_text("#source-answers", "tiny-llm (model): green")
    assert driver.page.inner_text("#progress").strip() == "0 checked, 0 corrected"
    driver.click("Checked")
    driver.expect_text("#card", "No row has been checked yet")
    driver.click("Sources")
    accuracy = report.update(decisions).sources().set_index("source")["accuracy"]["tiny-llm"]
    driver.expect_text("#sources tr:has-text('tiny-llm (model)')", f"{accuracy:.0%}")


@with_both_backends
def test_unlabelled_rows_can_be_labelled(driver):
    dataset = get_dataset().map(lambda row, index: {"label": -100 if index < 8 else row["label"]}, with_indices=True)
    driver.open_report(build_trainer("bert", data=dataset).audit())
    driver.page.select_option("#issue-filter", label="Without a label")
    assert sorted(driver.wait_until_idle().listed_rows) == list(range(8))
    driver.expect_text("#label", "No label")
    driver.press("c")
    driver.expect_text("#counts", "0 checked")
    answers = driver.answer_rows(2)
    driver.expect_text("#counts", "2 checked, 0 corrected")
    labelled = apply_decisions(dataset, driver.read_decisions())
    assert [CLASS_NAMES[labelled[index]["label"]] for index in answers] == list(map(get_true_label, answers))
