"""One reviewer at the review page in a real browser, with the offline file and with the server."""

import io
import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from hf_robusttrainer import LabelReport, apply_decisions
from hf_robusttrainer.review import offline

from .page_driver import (  # noqa: F401
    MARKUP,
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
    LONG_CLASS_NAMES,
    assign_columns,
    get_77_class_report,
    get_dataset,
    get_report,
    repeat_report,
)
from .support import run_training

# Ruff takes the imported fixtures for redefined names.
# ruff: noqa: F811


@with_both_backends
def test_the_buttons_decide_and_the_decisions_reach_training(driver):
    report = get_report()
    rows = report.to_check(25)
    assert driver.open_report(report).listed_rows == rows["row"].tolist()
    driver.expect_text("h1", "colours.csv")
    driver.click("Finish")
    driver.expect_text("#finish", "there is no decisions file")
    assert "decisions.json" not in driver.page.inner_text("#finish")
    driver.click("Close")
    for name in ("Keep", "Accept", "Discard", "Other class"):
        driver.click(name)
    driver.page.get_by_role("listbox").get_by_role("option", name="green").click()
    driver.click("Discard")
    driver.click("Undo")
    labels = [rows["label"].iloc[0], rows["alternative_label"].iloc[1], None, 2]
    decisions = driver.read_decisions()
    expected = report.decide(dict(zip(rows["row"], labels, strict=False)), source=decisions.entries[0]["source"])
    assert {entry["row"]: entry for entry in decisions.entries} == {entry["row"]: entry for entry in expected.entries}
    assert apply_decisions(get_dataset(), decisions)[int(rows["row"].iloc[2])]["label"] == -100
    driver.click("Finish")
    driver.expect_text("#finish", "robusttrainer apply colours.csv --decisions")
    assert ("send the file back" in driver.page.inner_text("#finish")) == (driver.backend == "file")
    assert driver.download_decisions(partial(driver.click, "Download")).entries == decisions.entries


@with_both_backends
def test_undo_retracts_the_last_decision_even_after_a_reload(driver):
    first, second, third = driver.open_report(get_report()).listed_rows[:3]
    driver.press(*"jcckkkau")
    assert driver.read_labels().keys() == {second, third} and driver.current_row == first
    kept_label = driver.read_labels()[second]
    driver.press(*"jx")
    assert driver.read_labels()[second] is None
    driver.reload().press(*"uu")
    assert driver.read_labels() == {second: kept_label} and driver.current_row == third
    assert "chance" in driver.read_decisions().entries[0]


@with_both_backends
def test_a_reload_keeps_the_round_the_view_and_the_filter(driver):
    rows = driver.open_report(get_report()).listed_rows
    driver.press(*"ccjc")
    assert driver.reload().listed_rows == rows and driver.current_row == rows[4]
    driver.expect_text("#position", "Round 1: 3 of 25 done")
    driver.page.select_option("#class-filter", label="blue")
    driver.wait_until_idle().press("j")
    filtered_rows = driver.listed_rows
    assert driver.reload().listed_rows == filtered_rows and driver.current_row == filtered_rows[1]
    driver.expect_text("#views [aria-current]", "Top suspects")
    expect(driver.page.locator("#class-filter")).to_have_value("1")
    driver.click("Overview")
    driver.reload().expect_text("#classes", "blue")
    driver.click("To check")
    driver.expect_text("#position", "Round 1: 3 of 25 done")


@with_both_backends
def test_25_checks_in_77_classes_give_a_noise_estimate_despite_early_skips(driver):
    report = get_77_class_report()
    driver.open_report(report).press("1", "e", "Enter")
    driver.page.keyboard.type("nothing like it")
    driver.press("Enter")
    driver.expect_text("#picker", "No class has that name")
    driver.press("Escape", *"jjj")
    answers = {}
    for _ in range(25):
        index = driver.current_row
        answers[index] = report.rows["text"][index]
        driver.pick_class(answers[index])
    # Across the end of a round.
    driver.press(*"uuuu")
    driver.expect_text("#position", "Round 1: 21 of 25 done")
    for index in list(answers)[-4:]:
        driver.pick_class(answers[index])
    decisions = driver.read_decisions()
    assert get_labels(decisions) == answers and all("chance" in entry for entry in decisions.entries)
    updated = report.update(decisions)
    assert updated.noise_estimate().low < 0.2 < updated.noise_estimate().high
    driver.click("Overview")
    if driver.backend == "server":
        driver.expect_text("#overview", updated.headline())
        driver.expect_text("#classes", "estimated from checks")
        driver.expect_text("#advice", str(updated.progress()))
    else:
        driver.expect_text("#summary-status", "does not update")


def test_a_class_is_picked_by_parts_of_its_name(driver):
    first, second = driver.open_report(replace(get_77_class_report(), detector_outputs=None)).listed_rows[:2]
    driver.pick_class("lost cafe")
    driver.press("e")
    driver.page.keyboard.type("topic 7")
    driver.press("ArrowDown", "Enter")
    assert driver.read_labels() == {first: "Café card lost", second: LONG_CLASS_NAMES[70]}
    driver.expect_text("#advice", "cannot learn from checks")
    driver.click("Overview")
    driver.expect_text("#disputes", "The first 12 of")
    assert not driver.page.query_selector("#history")


@with_both_backends
def test_a_long_text_is_whole_and_can_be_searched(driver):
    body = "first line\n  second line\n" + "filler\n" * 1000 + "a Needle (at last)"
    text = get_report().rows["text"].where(np.arange(96) != 7, f"The title\n{body}")
    report = assign_columns(text=text, truncated=np.arange(96) == 7)
    driver.open_report(replace(report, text_columns=["summary", "description"]))
    driver.search("(at needle")
    assert driver.listed_rows == [7] and driver.page.inner_text("#content h3") == "The title"
    assert driver.page.inner_text("#content .text") == body
    driver.expect_text("#badges", "Cut at max_length")
    expect(driver.page.locator("mark").first).to_be_in_viewport()
    driver.press("c")
    driver.search("t-95")
    assert driver.listed_rows == [95]
    driver.search("needle")
    driver.expect_text("#decision", "Kept")
    driver.search("haystack")
    driver.expect_text("#card", "No rows match")


@with_server
def test_the_suspects_are_reordered_behind_the_current_row(driver):
    driver.open_report(get_report()).click("Top suspects")
    before = driver.listed_rows
    assert before == get_report().suspects(25)["row"].tolist()
    driver.press("c")
    updated = get_report().update(driver.read_decisions())
    later = [index for index in updated.suspects()["row"] if index != before[1]][:23]
    assert later != before[2:]
    for rank, index in enumerate([*before[:2], *later]):
        expect(driver.page.locator("#list button").nth(rank)).to_have_attribute("data-row", str(index))


@with_server
def test_a_decision_that_the_server_missed_is_saved_after_its_restart(driver):
    first, second = driver.open_report(get_report()).listed_rows[:2]
    driver.press("x")
    assert driver.read_labels() == {first: None}
    driver.page.route("**/decisions?*", lambda route: route.abort())
    driver.press("x")
    driver.servers.close()
    driver.expect_text("#error", "not yet saved: 1")
    driver.press("x")
    assert len(driver.download_decisions().entries) == 2
    driver.page.unroute_all()
    driver.page.on("dialog", lambda dialog: dialog.accept())
    assert driver.open_report(port=urlsplit(driver.page.url).port).read_labels() == {first: None, second: None}


@with_both_backends
def test_filters_and_data_issues(driver):
    rows = pd.Series(range(96))
    report = assign_columns(
        label=rows.map({4: 1, 9: 2, 20: 1, 21: 1}).fillna(get_report().rows["label"]).astype(int),
        duplicate_of=rows.map({4: 4, 9: 4, 20: 20, 21: 20}).astype("Int64"),
        conflicting=rows.isin([4, 9]),
        outlier=rows == 11,
        outlier_score=0.5,
        in_training=rows > 93,
    )
    driver.open_report(report)
    expected_rows = {
        "Outliers": {11},
        "Also in training": {94, 95},
        "Duplicates disagree": {4, 9},
        "With duplicates": {4, 9, 20, 21},
    }
    for name, expected in expected_rows.items():
        driver.page.select_option("#issue-filter", label=name)
        assert set(driver.wait_until_idle().listed_rows) == expected
    driver.select_row(9)
    driver.expect_text("#badges", "Its duplicates have other labels")
    driver.click("Show its duplicates")
    assert set(driver.listed_rows) == {4, 9}
    driver.click("Overview")
    driver.expect_text("#overview", report.faults())
    driver.click("red")
    red_rows = set(report.suspects().query("label == 0")["row"])
    driver.press("c")
    driver.click("Next rows")
    assert set(driver.listed_rows) <= red_rows and len(driver.listed_rows) == len(red_rows) - 25
    driver.page.select_option("#issue-filter", "flagged")
    assert set(driver.wait_until_idle().listed_rows) <= set(report.rows.query("flagged and label == 0").index)


@with_both_backends
def test_thumbnails_are_shown(driver):
    pillow, file = pytest.importorskip("PIL.Image"), io.BytesIO()
    pillow.new("RGB", (8, 6)).save(file, "PNG")
    unreadable_row = get_report().to_check(2)["row"].iloc[1]

    def load_thumbnails(indices):
        return [None if index == unreadable_row else file.getvalue() for index in indices]

    driver.open_report(replace(get_report(), load_thumbnails=load_thumbnails))
    expect(driver.page.locator("#content img")).to_have_js_property("naturalWidth", 8)
    driver.press("j")
    driver.expect_text("#content", "cannot be read")


def test_markup_stays_text(driver):
    report = replace(assign_columns(text=MARKUP, id=MARKUP), class_names=[MARKUP, "b", "c"], dataset_name=MARKUP)
    driver.open_report(report.update(report.decide({1: 1}, source=MARKUP))).enter_name(f"{MARKUP}!")
    driver.search("<i>")
    assert driver.page.inner_text("#content") == MARKUP
    driver.press("e", "Escape", "1")
    driver.click("Checked")
    driver.select_row(1)
    driver.expect_text("#reviewer-answers", MARKUP)
    driver.click("Overview")
    driver.expect_text("#classes", MARKUP)
    assert driver.page.title().endswith("Label review") and not driver.page.query_selector_all("img, i")


def test_a_report_from_a_script_has_a_history_and_names_no_python_method(driver):
    driver.open_report(run_training().label_report()).expect_text("#content", "no text for this row")
    driver.press("c")
    driver.click("Finish")
    driver.expect_text("#finish", "training script")
    assert "()" not in driver.page.inner_text("body") and not driver.page.query_selector("pre")
    driver.press("Escape")
    driver.click("Overview")
    expect(driver.page.locator("#history canvas")).to_be_visible()


def test_a_file_that_holds_a_part_of_the_rows_says_so(driver, monkeypatch):
    monkeypatch.setattr(offline, "MAX_ROWS", 300)
    monkeypatch.setattr(offline, "MAX_CHARACTERS", 2000)
    report = assign_columns(repeat_report(5000), text="long " * 100)
    assert driver.open_report(report).listed_rows == report.to_check(25)["row"].tolist()
    driver.expect_text("#limit-note", "300 of the 5,000 rows")
    driver.click("Top suspects")
    assert driver.listed_rows == report.suspects(25)["row"].tolist()
    assert "only the start" not in driver.page.inner_text("#content")
    driver.press(*"jjjjj")
    driver.expect_text("#content", "only the start of this text")


@with_server
def test_a_report_of_format_1_can_be_reviewed(driver):
    index = driver.open_report(LabelReport.load(Path(__file__).parent / "stored/v1/bilstm")).current_row
    driver.press("x")
    assert driver.read_labels()[index] is None
    assert json.loads(Path("saved/decisions.json").read_text())["format"] == "robusttrainer-decisions"
