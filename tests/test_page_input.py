"""The review page's layout, focus and protection against accidental input, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from .page_driver import (  # noqa: F401
    IS_FIREFOX,
    LAPTOP_VIEWPORT,
    PHONE_VIEWPORT,
    backend,
    browser,
    create_driver,
    download_directory,
    driver,
    with_both_backends,
)
from .page_support import assign_columns, get_77_class_report, get_report, get_task_report

# Ruff takes the imported fixtures for redefined names.
# ruff: noqa: F811

# Playwright's double click reaches Firefox as two single clicks.
DOUBLE_CLICK = {"click_count": 1 if IS_FIREFOX else 2}
FIND_CLIPPED_TEXT = """elements => elements
  .filter((element) => element.scrollWidth > element.clientWidth + 1 || element.scrollHeight > element.clientHeight + 2)
  .map((element) => element.textContent)"""


def expect_scrolled_content(driver):
    expect(driver.page.locator("#content")).not_to_have_js_property("scrollTop", 0)


def test_space_scrolls_the_text_at_once_and_after_a_click(driver):
    rows = driver.open_report(assign_columns(text="A line\n" * 200)).listed_rows
    driver.press("Space")
    expect_scrolled_content(driver)
    driver.click("Accept")
    driver.press("Space", "Enter", "Space")
    expect_scrolled_content(driver)
    driver.click("Other class")
    driver.press("Escape", "Space")
    # A button that is activated from the keyboard also returns the focus to the text.
    driver.press("Tab", "Enter", "Space", "Enter")
    assert list(driver.read_labels()) == rows[:2] and driver.current_row == rows[2]


def test_a_double_click_decides_one_row_and_undoes_one_decision(driver):
    rows = driver.open_report(get_report()).listed_rows
    driver.press(*"cc")
    driver.click("Keep", **DOUBLE_CLICK)
    assert list(driver.read_labels()) == rows[:3]
    driver.click("Undo", **DOUBLE_CLICK)
    assert list(driver.read_labels()) == rows[:2]


def test_no_row_is_decided_unseen(driver):
    driver.page.set_viewport_size(PHONE_VIEWPORT)
    rows = driver.open_report(get_report()).listed_rows
    driver.page.mouse.move(100, 30)
    driver.page.mouse.wheel(0, 900)
    expect(driver.page.locator("#content")).not_to_be_in_viewport()
    driver.press("a")
    expect(driver.page.locator("#content")).to_be_in_viewport()
    driver.expect_text("#counts", "0 checked")
    for _ in range(4):
        driver.page.keyboard.down("c")
    driver.page.keyboard.up("c")
    driver.click("Overview")
    driver.press("a")
    driver.click("To check")
    driver.click("Help")
    driver.press("a")
    driver.page.get_by_label("Use these keys").click()
    driver.press("Escape", "a")
    driver.click("Help")
    driver.page.get_by_label("Use these keys").click()
    driver.press("Escape")
    assert list(driver.read_labels()) == rows[:1]


def test_enter_after_a_click_on_discard_confirms_the_edit(driver):
    first, second = driver.open_report(get_task_report("multi_label")).listed_rows[:2]
    driver.click("Discard")
    driver.press("1", "Enter")
    original = get_task_report("multi_label").label_table.get_answers([second], "label")[0]
    labels = driver.read_labels()
    assert labels.keys() == {first, second} and labels[first] is None
    assert set(labels[second]) == set(original) ^ {"red"}


@with_both_backends
def test_an_unconfirmed_edit_is_marked_and_survives_a_reload(driver):
    first, second = driver.open_report(get_task_report("multi_label")).listed_rows[:2]
    driver.press(*"c1j")
    driver.expect_text(f"#list [data-row='{second}']", "Edit not confirmed")
    assert "Saved" not in driver.page.inner_text("header")
    driver.click("Checked")
    driver.reload().click("Finish")
    driver.expect_text("#finish", "1 edit not confirmed")
    driver.click("Close")
    driver.click("1 edit not confirmed")
    assert driver.current_row == second
    driver.expect_text("#draft", "red")
    driver.click("Confirm")
    driver.expect_text("header", "Saved")
    assert list(driver.read_labels()) == [first, second]


def test_the_first_screen_has_the_text_and_whole_buttons_at_any_size(driver):
    driver.open_report(assign_columns(get_77_class_report(), text="word " * 2000 + "x" * 500)).click("Top suspects")
    sizes = [(LAPTOP_VIEWPORT, 288), (PHONE_VIEWPORT, 200), ({"width": 768, "height": 1024}, 600)]
    for viewport, min_text_height in [*sizes, ({"width": 1024, "height": 700}, 300)]:
        driver.page.set_viewport_size(viewport)
        for selector in ("#dataset-name", "#hint", "#content", "#keep", "#accept", "#other", "#discard", "#undo"):
            expect(driver.page.locator(selector)).to_be_in_viewport(ratio=0.99)
        box = driver.page.locator("#content").bounding_box()
        assert box["width"] > viewport["width"] / 2 and box["height"] >= min_text_height
        assert not driver.page.eval_on_selector_all("#actions button, #actions span, #labels dd", FIND_CLIPPED_TEXT)
        for view in ("Overview", "Top suspects"):
            driver.click(view)
            assert driver.page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]


@pytest.mark.skipif(IS_FIREFOX, reason="Firefox cannot be told to emulate dark mode")
def test_dark_mode_and_screen_reader_output(driver):
    driver.page.emulate_media(color_scheme="dark")
    rows = get_report().to_check(2)
    driver.open_report(get_report()).press("x")
    colours = driver.page.evaluate("['backgroundColor', 'color'].map((name) => getComputedStyle(document.body)[name])")
    background, foreground = (max(map(int, re.findall(r"\d+", colour))) for colour in colours)
    assert background < 50 and foreground > 200
    expected = f"Row {rows['id'].iloc[0]}: Discarded. {rows['text'].iloc[1]}. Labelled {rows['label_name'].iloc[1]}."
    expect(driver.page.get_by_role("status")).to_contain_text(expected)
    unnamed_control = r"- (button|combobox|searchbox|img)( \[.*\])?:?$"
    assert not re.findall(unnamed_control, driver.page.locator("body").aria_snapshot(), re.MULTILINE)
