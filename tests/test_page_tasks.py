"""The review page for multi-label rows, tagged words and numbers, in a real browser."""

import re
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from hf_robusttrainer import apply_decisions

from .page_driver import (  # noqa: F401
    MARKUP,
    backend,
    browser,
    create_driver,
    download_directory,
    driver,
    with_both_backends,
    with_server,
)
from .page_support import assign_columns, get_task_dataset, get_task_report
from .task_support import NAMES

# Ruff takes the imported fixtures for redefined names.
# ruff: noqa: F811

IOB_TAGS = ["O", "B-PER", "I-PER", "B-LOC"]


def get_answer(report, index, column="label"):
    return report.label_table.get_answers([index], column)[0]


def widen_report(report, names):
    """Return `report` with its classes or outputs repeated under `names`."""
    known_count = len(report.class_names)
    indices, positions = np.divmod(np.arange(len(report.rows) * len(names)), len(names))
    table = report.position_table.iloc[indices * known_count + positions % known_count]
    table = table.reset_index(drop=True).assign(position=positions)
    if report.task == "multi_label":
        table.loc[positions >= known_count, ["label", "suggested_label", "score", "flagged"]] = 0, 0, 0.0, False
    return replace(report, class_names=names, position_table=table, detector_outputs=None)


def open_suspects(driver, report):
    driver.open_report(report).click("Top suspects")
    return driver.listed_rows


@with_both_backends
def test_classes_are_toggled_and_reach_training(driver):
    report = get_task_report("multi_label")
    first = open_suspects(driver, report)[0]
    suggested = get_answer(report, first, "suggested_label")
    (missing,) = set(suggested) - set(get_answer(report, first))
    expect(driver.page.locator("#editor .disputed")).to_contain_text([f"{missing}missing?"])
    driver.press("a")
    second = driver.current_row
    driver.page.click("#editor button:has-text('green')")
    driver.press("1", "2", "u", "3")
    driver.expect_text("#counts", "1 checked")
    driver.click("Confirm")
    third = driver.current_row
    driver.press("1", "Escape", *"cxu")
    driver.expect_text("#counts", "3 checked, 2 corrected")
    toggled = [name for name in NAMES if (name in get_answer(report, second)) != (name == "green")]
    answers, decisions = {first: suggested, second: toggled, third: get_answer(report, third)}, driver.read_decisions()
    assert {entry["row"]: (entry["was"], entry["label"]) for entry in decisions.entries} == {
        index: (get_answer(report, index), label) for index, label in answers.items()
    }
    corrected = apply_decisions(get_task_dataset("multi_label"), decisions)
    assert corrected[second]["labels"] == [name in toggled for name in NAMES]

    shown_report = report.update(decisions) if driver.backend == "server" else report
    driver.expect_text("#advice", str(shown_report.progress()))
    driver.click("Overview")
    driver.expect_text("#disputes", "It is missing")
    assert not driver.page.locator("#map .legend span").count()
    driver.click("green")
    expected = set(shown_report.position_table.query("position == 2 and (label == 1 or flagged)")["row"]) - set(answers)
    driver.expect_text("#position", f"of {len(expected)}")
    assert set(driver.listed_rows) <= expected


@with_server
def test_one_keep_on_the_top_suspect_leaves_the_other_flags(driver):
    report = get_task_report("multi_label")
    open_suspects(driver, report)
    driver.press("c")
    driver.expect_text("#advice", "Rows checked: 1")
    flagged_count = int(re.search(r"disputes (\d+) of", driver.page.inner_text("#headline"))[1])
    assert flagged_count >= 0.8 * report.position_table["flagged"].sum()


def test_200_classes_and_one_class(driver):
    names = [*NAMES, *(f"topic {number}" for number in range(196)), MARKUP]
    report = widen_report(get_task_report("multi_label"), names)
    index = open_suspects(driver, report)[0]
    assert driver.page.locator("#editor button").count() == len(get_answer(report, index, "suggested_label"))
    driver.pick_class("topic 150")
    driver.pick_class("onerror")
    for selector in ("#editor", "#draft", "#keep"):
        driver.expect_text(selector, MARKUP)
    assert not driver.page.query_selector_all("img, i")
    assert driver.page.eval_on_selector("#keep", "button => button.scrollWidth <= button.clientWidth")
    driver.press("c")
    assert driver.read_labels() == {index: [*get_answer(report, index), "topic 150", MARKUP]}

    report = get_task_report("one_logit")
    rows = driver.open_report(report, "one").listed_rows[:2]
    driver.press(*"1ca")
    assert driver.read_labels() == {index: [] if get_answer(report, index) else ["red"] for index in rows}


@with_both_backends
def test_a_span_of_words_becomes_one_entity(driver):
    report = get_task_report("tokens")
    table = report.position_table.assign(text=report.position_table["text"].replace("the", "<i>the</i>"))
    report = replace(assign_columns(report, truncated=True), class_names=IOB_TAGS, position_table=table)
    first = open_suspects(driver, report)[0]
    words = driver.page.locator("#words > span")
    assert words.locator("> span").all_inner_texts() == table.query("row == @first")["text"].tolist()
    driver.expect_text("#badges", "Cut at max_length")
    driver.expect_text("#content", "The sentence goes on")
    (span,) = report.label_table.spans(first)
    expect(words.nth(span["start"])).to_have_class("disputed")
    expect(words.nth(span["start"])).to_have_attribute("aria-selected", "true")

    index = next(index for index in driver.listed_rows[2:] if len(get_answer(report, index)) == 5)
    driver.select_row(index)
    words.first.drag_to(words.last)
    driver.page.click("#editor button:has-text('PER')")
    driver.expect_text("#words", "I-PER")
    # Splitting an entity begins a new one after the gap.
    driver.press("ArrowLeft", "ArrowRight", "Shift+ArrowRight", "1")
    words.first.click()
    driver.pick_class("loc")
    driver.press("c")
    assert driver.read_labels() == {index: ["B-LOC", "O", "O", "B-PER", "I-PER"]}
    assert apply_decisions(get_task_dataset("tokens"), driver.read_decisions())[index]["labels"] == [
        -100,
        3,
        0,
        0,
        1,
        2,
    ]

    driver.reload().click("Checked")
    assert words.locator("small").all_inner_texts()[3:] == ["B-PER", "I-PER"] and not driver.page.query_selector("i")
    driver.click("Overview")
    driver.expect_text("#disputes", "Words")


def test_accept_gives_well_formed_tags(driver):
    # Each case has the scheme's tags, the original tags, the model's suggestion for each word and the expected result.
    cases = [
        ("B-PER I-PER B-LOC", "B-PER O O O O", "B-PER O I-PER O O", "B-PER O B-PER O O"),
        ("B-PER I-PER B-LOC", "B-PER I-PER I-PER O O", "O I-PER I-PER O O", "O B-PER I-PER O O"),
        ("B-PER E-PER S-PER", "B-PER E-PER O O O", "B-PER O O O O", "S-PER O O O O"),
        ("I-PER I-LOC B-PER", "I-PER O O O O", "I-PER O I-LOC O O", "I-PER O I-LOC O O"),
    ]
    report = get_task_report("tokens")
    index = next(index for index in report.rows.index if len(get_answer(report, index)) == 5)
    for number, (scheme, original, suggested, expected) in enumerate(cases):
        names = ["O", *scheme.split()]
        labels, suggestions = ([names.index(tag) for tag in tags.split()] for tags in (original, suggested))
        table = report.position_table.assign(label=0, flagged=False, score=0.0)
        is_in_row = table["row"] == index
        table.loc[is_in_row, "label"], table.loc[is_in_row, "alternative_label"] = labels, suggestions
        table.loc[is_in_row, "flagged"] = np.not_equal(labels, suggestions)
        case_report = assign_columns(report, score=1.0 * (report.rows.index == index))
        driver.open_report(replace(case_report, class_names=names, position_table=table), f"case{number}")
        driver.click("Top suspects")
        driver.click("Accept")
        assert driver.read_labels() == {index: expected.split()}


def test_words_without_text_are_numbered(driver):
    report = get_task_report("tokens")
    report = replace(
        report, rows=report.rows.drop(columns="text"), position_table=report.position_table.drop(columns="text")
    )
    index = driver.open_report(report).current_row
    driver.page.click("#words >> text=word 2")
    new_tag = next(name for name in NAMES if name != get_answer(report, index)[1])
    driver.press(str(NAMES.index(new_tag) + 2), "c")
    assert driver.read_labels()[index][1] == new_tag


@with_both_backends
def test_a_number_is_typed_or_accepted(driver):
    report = get_task_report("regression")
    first = open_suspects(driver, report)[0]
    suggested = float(driver.page.inner_text("#suggestion"))
    assert suggested == round(get_answer(report, first, "suggested_label"), 2)
    driver.press("a")
    second = driver.current_row
    driver.press(*"1-5", "Enter")
    driver.expect_text("#editor", "Type a number")
    driver.press("Escape", *"-0,25", "Enter")
    third = driver.current_row
    driver.click("Other value")
    driver.press(*"1.234")
    driver.click("Confirm")
    decisions = driver.read_decisions()
    assert driver.read_labels() == {first: suggested, second: -0.25, third: 1.234}
    assert apply_decisions(get_task_dataset("regression"), decisions)[second]["labels"] == -0.25
    driver.click("Overview")
    expect(driver.page.locator("#map")).to_be_visible()
    assert not driver.page.query_selector_all("#classes, #disputes")
    if driver.backend == "server":
        driver.expect_text("#overview", report.update(decisions).headline())


@pytest.mark.parametrize("decimal_mark", [",", None])
def test_a_thousands_separator_is_never_read_as_a_decimal_point(driver, decimal_mark):
    report = get_task_report("regression")
    prices = {name: 200_000.5 + 50_000 * report.position_table[name] for name in ("value", "first_value", "expected")}
    report = replace(
        report, position_table=report.position_table.assign(**prices), settings={"decimal_mark": decimal_mark}
    )
    first, second = driver.open_report(report).listed_rows[:2]
    driver.expect_text("#label", f"{decimal_mark or '.'}5")
    driver.press(*"250.000", "Enter")
    if decimal_mark is None:
        driver.expect_text("#editor", "This may be 250 or 250000")
        driver.press("Escape", *"250000", "Enter")
    driver.press(*"654.321,99", "Enter")
    assert driver.read_labels() == {first: 250_000, second: 654_321.99}


def test_several_outputs_each_have_a_field(driver):
    report = widen_report(get_task_report("regression"), ["height", "width"])
    partly_labelled, index = report.queue.index[:2]
    report.position_table.loc[2 * partly_labelled, ["label", "value", "first_value"]] = -100, np.nan, np.nan
    assert driver.open_report(report).current_row == index
    driver.press("e", "Tab", "7", "Enter")
    assert driver.read_labels() == {index: [get_answer(report, index)[0], 7]}
