"""A driver that operates the review page in a real browser with real key and pointer input, and its fixtures."""

import os
import re
import shutil
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from hf_robusttrainer import Decisions

from .page_support import CLASS_NAMES, get_true_label, run_server

IS_FIREFOX = os.environ.get("PAGE_BROWSER") == "firefox"
EXECUTABLE_NAMES = ("firefox-esr", "firefox") if IS_FIREFOX else ("chromium", "chromium-browser", "google-chrome")
ALLOWED_URL_PREFIXES = ("file:", "blob:", "data:", "http://127.0.0.1:")
TIMEOUT_MS = 15_000
LAPTOP_VIEWPORT, PHONE_VIEWPORT = {"width": 1366, "height": 650}, {"width": 390, "height": 700}
MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><i>$bold</i> <!-- &amp;"
with_both_backends = pytest.mark.parametrize("backend", ["file", "server"])
with_server = pytest.mark.parametrize("backend", ["server"])
expect.set_options(timeout=TIMEOUT_MS)


class PageDriver:
    """One reviewer's tab. `backend` is `file` or `server`."""

    def __init__(self, page, backend, servers, download_directory):
        self.page, self.backend, self.servers, self.download_directory = page, backend, servers, download_directory

    def open_report(self, report=None, directory="saved", port=0):
        if report is not None:
            report.save(directory)
        if self.backend == "file":
            return self.open_url(Path(directory, "_review.html").resolve().as_uri(), directory)
        return self.open_url(self.servers.enter_context(run_server(directory, port)), directory)

    def open_url(self, url, directory="saved"):
        self.directory = directory
        self.page.goto(url)
        return self.wait_until_idle()

    def reload(self):
        self.page.reload()
        return self.wait_until_idle()

    def wait_until_idle(self):
        self.page.wait_for_selector("#workspace[aria-busy=false]", state="attached")
        return self

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.wait_until_idle()

    def click(self, name, **options):
        self.page.get_by_role("button", name=re.compile(f"^{re.escape(name)}")).first.click(**options)
        self.wait_until_idle()

    def select_row(self, index):
        self.page.click(f"#list [data-row='{index}']")

    def expect_text(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text)

    def search(self, text):
        self.press("/", "Control+a")
        self.page.keyboard.type(text)
        self.press("Enter")

    def pick_class(self, typed):
        self.press("e")
        self.page.keyboard.insert_text(typed)
        self.press("Enter")

    def enter_name(self, name, shard=()):
        """`shard` is this reviewer's number and the number of reviewers."""
        if not self.page.is_visible("#reviewer"):
            self.page.click("#show-reviewer")
        self.press("Control+a")
        self.page.keyboard.insert_text(name)
        # Tab selects the content of the next field.
        for number in reversed(shard):
            self.press("Tab", *str(number))
        self.page.keyboard.press("Enter")
        expect(self.page.locator("#reviewer")).to_be_hidden()
        return self.wait_until_idle()

    def answer_rows(self, count, shift=0):
        """Give `count` rows their true class, or the class `shift` ids after it. Returns the answers."""
        answers = {}
        for _ in range(count):
            index = self.current_row
            class_id = (CLASS_NAMES.index(get_true_label(index)) + shift) % 3
            answers[index] = CLASS_NAMES[class_id]
            self.press(str(class_id + 1))
        return answers

    @property
    def current_row(self):
        return int(self.page.get_attribute("#card", "data-row"))

    @property
    def listed_rows(self):
        return self.page.eval_on_selector_all("#list button", "items => items.map((item) => +item.dataset.row)")

    def download_decisions(self, action=None):
        """Playwright gets no download event from Firefox, so the directory is polled."""
        earlier_paths = set(self.download_directory.iterdir())
        (action or partial(self.press, "d"))()
        for _ in range(TIMEOUT_MS // 30):
            for path in set(self.download_directory.iterdir()) - earlier_paths:
                if path.suffix in ("", ".json") and path.read_bytes().endswith(b"\n}"):
                    return Decisions.load(path)
            self.page.wait_for_timeout(30)
        pytest.fail("Nothing was downloaded.")

    def read_decisions(self):
        if self.backend == "file":
            return self.download_decisions()
        expect(self.page.locator("#save-status")).to_have_text(re.compile("^(Saved)?$"))
        return Decisions.load(Path(self.directory, "decisions.json"))

    def read_labels(self):
        return get_labels(self.read_decisions())


def get_labels(decisions, source=None):
    """Return each row's latest label, from `source` or from anyone."""
    return {entry["row"]: entry["label"] for entry in decisions.entries if source in (None, entry.get("source"))}


@pytest.fixture(scope="module")
def download_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def browser(download_directory):
    path = next(filter(None, map(shutil.which, EXECUTABLE_NAMES)), None)
    if not path:
        pytest.skip(f"needs one of {EXECUTABLE_NAMES} on the PATH")
    with sync_playwright() as playwright:
        browser_type, channel = (playwright.firefox, "moz-firefox") if IS_FIREFOX else (playwright.chromium, None)
        with browser_type.launch(executable_path=path, channel=channel, downloads_path=download_directory) as launched:
            yield launched


@pytest.fixture
def backend():
    return "file"


@pytest.fixture
def create_driver(browser, download_directory, backend):
    """Each driver has its own browser context, as a second person would. A script error fails the test."""
    errors = []

    def check_url(request):
        if not request.url.startswith(ALLOWED_URL_PREFIXES):
            errors.append(request.url)

    with ExitStack() as servers, ExitStack() as contexts:

        def create(context=None):
            context = context or contexts.enter_context(browser.new_context(viewport=LAPTOP_VIEWPORT))
            context.set_default_timeout(TIMEOUT_MS)
            page = context.new_page()
            page.on("pageerror", lambda error: errors.append(error))
            page.on("request", check_url)
            return PageDriver(page, backend, servers, download_directory)

        yield create
        assert not errors


@pytest.fixture
def driver(create_driver):
    return create_driver()
