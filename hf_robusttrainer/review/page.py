"""The review page as one HTML document, with its data, its style sheet and its scripts."""

import base64
import hashlib
import json
from importlib.resources import files
from string import Template
from typing import Any

from .assignments import BATCH_SIZE
from .page_rows import PageRows

# The scripts share one scope and run in this order, with those of the task and the backend between the two lists.
BASE_SCRIPTS = ("dom", "storage", "reviewer", "decisions", "drafts", "rows", "task")
INTERFACE_SCRIPTS = ("card", "list", "picker", "charts", "overview", "render", "view", "review", "dialogs", "controls")


def get_media_type(thumbnail: bytes) -> str:
    return "image/png" if thumbnail.startswith(b"\x89PNG") else "image/jpeg"


def build_page_data(rows: PageRows, earlier: dict[str, Any]) -> dict[str, Any]:
    """Return the data that the served page and the offline file have in common.

    Args:
        rows (`PageRows`): The report's rows.
        earlier (`dict`): The content of a decisions file with the annotations that the report came with.
    """
    report = rows.report
    identity = bytes(report.rows["fingerprint"].to_numpy()) + bytes(rows.task_page.get_identity_values())
    return {
        # The browser stores decisions under these two keys, so a later page for the same round finds them.
        "datasetKey": hashlib.sha256(identity + repr(report.class_names).encode()).hexdigest(),
        "roundKey": hashlib.sha256(json.dumps(earlier["entries"]).encode()).hexdigest()[:16],
        "datasetName": report.dataset_name,
        "classNames": earlier["class_names"],
        "rowCount": int(rows.is_reviewable.sum()),
        "batchSize": BATCH_SIZE,
        "hasTitles": len(report.text_columns) > 1,
        "hasThumbnails": report.load_thumbnails is not None,
        "canRescore": report.detector_outputs is not None,
        "dataIssues": list(rows.data_issues),
        "taskOptions": rows.task_page.get_options(report.settings),
        "earlier": earlier,
    }


def _read_asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text("utf-8")


def render_document(rows: PageRows, data: dict[str, Any], is_served: bool) -> str:
    """Return the page's HTML. Its Content Security Policy allows only its own script, and only its own server."""
    backend = "server_backend" if is_served else "offline_backend"
    names = (*BASE_SCRIPTS, *rows.task_page.scripts, backend, *INTERFACE_SCRIPTS)
    script = '"use strict";\n' + "\n".join(_read_asset(f"{name}.js") for name in names)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    fetch_directives = "img-src data: 'self'; connect-src 'self'" if is_served else "img-src data:"
    return Template(_read_asset("page.html")).substitute(
        policy=f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'; {fetch_directives}",
        style=_read_asset("page.css"),
        script=script,
        # Without "<" in the data, no text can close the script element that holds it.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )
