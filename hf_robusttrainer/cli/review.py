"""`robusttrainer review`."""

import asyncio
import os
import sys
import webbrowser
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from threading import Thread

from filelock import FileLock, Timeout

from ..errors import explain_errors
from ..files import REPORT_FILE, find_private_file
from ..review.next_steps import build_next_steps
from ..review.report import LabelReport
from ..review.server import open_listener, serve_review
from ..review.session import ReviewSession
from ..saving.directories import check_writable, find_model_directory, iterate_report_directories
from .terminal import print_message

DECISIONS_FILE, LOCK_FILE = "decisions.json", "_review.lock"


def find_report_directory(path: Path) -> Path:
    """Return `path` if it holds a report, or the report directory beside the model or checkpoint in `path`.

    The result is never inside a model's directory: a report there has no text, and decisions must not be published.
    """
    directory = path.parent if path.is_file() else path
    for candidate in (directory, *iterate_report_directories(directory)):
        if find_private_file(candidate, REPORT_FILE) and not find_model_directory(candidate):
            return candidate
    problem = "is a model's directory with no report beside it" if find_model_directory(path) else "holds no report"
    raise FileNotFoundError(
        f"{path} {problem}. Name the directory that holds {REPORT_FILE}, or make one with: robusttrainer audit ROWS"
    )


def load_report(directory: Path) -> LabelReport:
    """Load the report in `directory`, a result of `find_report_directory`."""
    with explain_errors(f"The report in {directory} cannot be read"):
        report = LabelReport.load(directory)
    return replace(report, dataset_name=report.dataset_name or directory.resolve().name)


@contextmanager
def _lock_report_directory(directory: Path) -> Iterator[None]:
    """Raise `OSError` if another command holds the lock on `directory`."""
    try:
        lock = FileLock(directory / LOCK_FILE).acquire(blocking=False)
    except Timeout as error:
        raise OSError(f"{directory} is already being reviewed. Use that review's address, or stop it first.") from error
    with lock:
        yield


def _has_display() -> bool:
    """Without a display, `webbrowser` would start a text browser in this terminal."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


def _describe_progress(session: ReviewSession) -> str:
    annotations = session.read_annotations()
    text = f"Rows checked: {len(annotations.by_example):,}."
    if annotations.disagreements:
        text += f" Disagreements to settle: {len(annotations.disagreements):,}."
    return text


def review(flags: Namespace) -> None:
    """Serve the review page until the user interrupts the command."""
    directory = find_report_directory(Path(flags.report_dir))
    report, path = load_report(directory), directory / DECISIONS_FILE
    check_writable(directory, "REPORT_DIR: a copy that you can write to")

    def announce(url: str) -> None:
        print_message(f"Review {report.dataset_name} at {url}\nEach decision is saved in {path}. Press Ctrl+C to stop.")
        if flags.decisions:
            print_message(f"Merged {', '.join(flags.decisions)} into that file. {_describe_progress(session)}")
        if not flags.no_browser and _has_display():
            Thread(target=webbrowser.open, args=[url], daemon=True).start()

    with (
        _lock_report_directory(directory),
        open_listener(flags.port) as listener,
        closing(ReviewSession(report, path)) as session,
    ):
        if flags.decisions:
            session.file.merge(*flags.decisions)
        with suppress(KeyboardInterrupt):
            asyncio.run(serve_review(session, listener, announce))
        if path.exists():
            print_message(f"\n{_describe_progress(session)}")
            for step in build_next_steps(report, str(path)):
                print_message(f"{step['purpose']}\n  {step['command']}".rstrip())
