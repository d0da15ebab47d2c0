"""`robusttrainer review`: its server, its session, and what a report holds for the page."""

import errno
import json
import os
import signal
import socket
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest

from hf_robusttrainer import Decisions, LabelReport
from hf_robusttrainer.cli.reports import ReportWriter
from hf_robusttrainer.cli.review import find_report_directory
from hf_robusttrainer.review import assignments
from hf_robusttrainer.review.page_rows import RowQuery
from hf_robusttrainer.review.server import open_listener
from robusttrainer.__main__ import main

from .page_support import (
    assign_columns,
    get_report,
    get_task_report,
    get_true_label,
    open_session,
    repeat_report,
    run_review_command,
    run_server,
    send_request,
)
from .support import ROOT, run_training

DECISIONS_PATH = Path("saved/decisions.json")


@pytest.fixture(autouse=True)
def saved_report(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    get_report().save("saved")


def read_labels(path=DECISIONS_PATH):
    return {entry["row"]: entry["label"] for entry in Decisions.load(path).entries}


def get_error_response(*arguments, **headers):
    with pytest.raises(HTTPError) as error:
        send_request(*arguments, **headers)
    with error.value as response:
        return response.code, response.read().decode()


def list_rows(session, reviewer, view="queue"):
    return session.get_batch(reviewer, RowQuery(view))["columns"]["row"]


def test_the_command_merges_files_locks_its_directory_and_imports_no_transformers():
    get_report().decide({1: "red"}).save(DECISIONS_PATH)
    get_report().decide({3: "red", 4: "red"}, source="Ann").save("ann.json")
    get_report().decide({3: "blue"}, source="Bob").save("bob.json")
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONPROFILEIMPORTTIME": "1"}
    arguments = ("review", "saved", "--decisions", "ann.json", "bob.json")
    with open("imports.txt", "w") as log, run_review_command(*arguments, env=environment, stderr=log) as (url, process):
        send_request(f"{url}decisions", [{"row": 2, "label": None}])
        assert len(Decisions.load(DECISIONS_PATH).entries) == 5 and read_labels()[2] is None
        with pytest.raises(SystemExit, match="already being reviewed"):
            main(["review", "saved"])
        process.send_signal(signal.SIGINT)
        output = process.communicate(timeout=30)[0]
    assert "Rows checked: 4. Disagreements to settle: 1." in output and process.returncode == 0
    modules = {line.rpartition("|")[2].strip() for line in Path("imports.txt").read_text().splitlines()}
    assert "aiohttp" in modules and "transformers" not in modules


def test_only_its_own_page_is_answered():
    with run_server() as url:
        parts = urlsplit(url)
        root, changes = f"http://{parts.netloc}", [{"row": 1, "label": None}]
        assert b"colours.csv" in send_request(url) and send_request(url[:-1], Host=f"localhost:{parts.port}")
        for other_url in (f"{root}/", f"{root}/state", f"{url[:-2]}/state", f"{root}/%C3%A9/"):
            assert get_error_response(other_url)[0] == 403
        assert get_error_response(url, Host=f"other.test:{parts.port}")[0] == 403
        for origin in ("http://other.test", "null", "http://127.0.0.1:1"):
            assert get_error_response(f"{url}decisions", changes, Origin=origin)[0] == 403
        for name in ("_label_report.parquet", "../saved/_review.html", "thumbnails/3"):
            assert get_error_response(url + name)[0] in (403, 404)
        assert not DECISIONS_PATH.exists()
        send_request(f"{url}decisions", changes, Origin=root)
        assert read_labels() == {1: None}
    with open_listener(0) as listener:
        assert listener.getsockname()[0] == "127.0.0.1"


def test_bad_requests_change_nothing():
    valid = {"row": 1, "label": "red"}
    with run_server() as url:
        for content, expected in [
            ([valid, {"row": 96, "label": "red"}], "no row 96"),
            ([valid, {"row": 2, "label": "pink"}], "'pink', which is not among"),
            ([valid, {"row": 2, "label": "red", "chance": "high"}], "not a probability"),
            ([valid, "row"], "no row"),
            (valid, "must be a list"),
        ]:
            status, message = get_error_response(f"{url}decisions", content)
            assert status == 400 and expected in message
        paths = ("batch?view=x", "batch?view=suspects&data_issue=x", "rows?indices=-1", f"state?reviewer={'x' * 101}")
        assert {get_error_response(url + path)[0] for path in paths} == {400}
        assert not DECISIONS_PATH.exists() and not json.loads(send_request(f"{url}state"))["decisions"]


def test_a_full_disk_is_named_and_keeps_the_earlier_decisions(monkeypatch):
    def raise_disk_full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    with run_server() as url:
        send_request(f"{url}decisions", [{"row": 1, "label": None}])
        with monkeypatch.context() as patch:
            patch.setattr(Path, "write_text", raise_disk_full)
            assert "No space left" in get_error_response(f"{url}decisions", [{"row": 2, "label": None}])[1]
        send_request(f"{url}decisions", [{"row": 3, "label": None}])
    assert read_labels() == {1: None, 3: None}


def test_every_sampled_check_keeps_its_probability_across_restarts():
    repeat_report(3000).save("saved")
    sampled_rows = set()
    for count in (25, 12, 25):
        with open_session() as session:
            columns = session.get_batch("Ann", RowQuery())["columns"]
            changes = [
                {"row": row, "chance": chance} for row, chance in zip(columns["row"], columns["chance"], strict=True)
            ][-count:]
            sampled_rows |= {change["row"] for change in changes}
            changes.append(
                {"row": next(row for row in list_rows(session, "Ann", "suspects") if row not in sampled_rows)}
            )
            session.save_decisions("Ann", [change | {"label": get_true_label(change["row"])} for change in changes])
    entries = Decisions.load(DECISIONS_PATH).entries
    assert len(entries) == 65 and {entry["row"] for entry in entries if "chance" in entry} == sampled_rows


def test_four_reviewers_share_all_rows_and_an_idle_reviewers_rows_are_released(monkeypatch):
    with open_session() as session:
        rounds = {name: list_rows(session, name) for name in ("Ann", "Bob", "Cy", "Di", "Ed")}
        holder_counts = pd.Series([row for rows in rounds.values() for row in rows]).value_counts()
        assert len(holder_counts) == 96 and holder_counts.max() == 2 and (holder_counts == 2).sum() == 6
        assert list_rows(session, "Flo") == []
        monkeypatch.setattr(assignments, "RESERVATION_TIMEOUT_SECONDS", 0)
        assert list_rows(session, "Flo") == rounds["Ann"]


def test_a_settlement_does_not_overrule_an_answer_that_was_not_on_screen():
    with open_session() as session:
        session.save_decisions("Ann", [{"row": 1, "label": "red"}])
        session.save_decisions("Bob", [{"row": 1, "label": "blue"}])
        state = session.save_decisions("Cy", [{"row": 1, "label": "red", "settles": ["red"]}])
        assert state["team"]["disagreementCount"] == 1
        state = session.save_decisions("Cy", [{"row": 1, "label": "red", "settles": ["red", "blue"]}])
        assert state["team"]["disagreementCount"] == 0


def test_a_file_that_appears_during_the_review_is_merged():
    with open_session() as session:
        session.save_decisions("Ann", [{"row": 1, "label": None}])
        get_report().decide({2: "red"}).save(DECISIONS_PATH, overwrite=True)
        assert session.save_decisions("Ann", [{"row": 3, "label": None}])["team"]["checkedCount"] == 3
    assert read_labels() == {1: None, 2: "red", 3: None}


def test_checks_follow_moved_rows_and_those_of_missing_rows_stay_in_the_file():
    get_report().decide({0: None, 1: None}).save(DECISIONS_PATH)
    rows = get_report().rows.iloc[[5, 2, 3, 4, 0, *range(5, 96)]]
    fingerprints = np.where(np.arange(96) == 0, 7, rows["fingerprint"].to_numpy())
    assign_columns(fingerprint=fingerprints, label=rows["label"].to_numpy()).save("saved")
    with open_session() as session:
        session.save_decisions("Ann", [{"row": 9, "label": None}])
        assert list_rows(session, "Ann", "checked") == [9, 4]
    assert len(Decisions.load(DECISIONS_PATH).entries) == 3
    assert "T-1" in {entry["id"] for entry in Decisions.load(DECISIONS_PATH).entries}


@pytest.mark.parametrize(("task", "label"), [("multi_label", []), ("tokens", ["red"] * 5), ("regression", 0.0)])
def test_a_review_of_each_task_resumes_and_refuses_invalid_labels(task, label):
    report = get_task_report(task)
    original_labels = report.label_table.get_answers([0, 1], "label")
    report.update(report.decide({1: None})).save("saved")
    with open_session() as session:
        session.save_decisions("", [{"row": 0, "label": label}, {"row": 1, "label": original_labels[1]}])
        with pytest.raises(ValueError, match="Row 2"):
            session.save_decisions("", [{"row": 2, "label": [["red"]] * 3}])
    assert read_labels() == {0: label, 1: original_labels[1]}
    with open_session() as session:
        columns = session.get_batch("", RowQuery("checked"))["columns"]
        assert dict(zip(columns["row"], columns["label"], strict=True)) == dict(enumerate(original_labels))
    get_report().save("saved")
    with pytest.raises(ValueError, match="their task is"):
        open_session()


@pytest.mark.parametrize("content", ["notes", "other rows", "other labels"])
def test_a_file_for_other_data_is_refused_and_left_unchanged(content):
    if content == "notes":
        DECISIONS_PATH.write_text("my notes")
    elif content == "other rows":
        repeat_report(50).decide({1: "red"}).save(DECISIONS_PATH)
    else:
        assign_columns(label=(get_report().rows["label"] + 1) % 3).decide({1: None}).save(DECISIONS_PATH)
    before = DECISIONS_PATH.read_bytes()
    with pytest.raises(SystemExit, match="move that file away"):
        main(["review", "saved", "--port", "0"])
    assert DECISIONS_PATH.read_bytes() == before


def test_a_models_directory_opens_the_report_beside_it():
    run_training("bert", num_train_epochs=1, save_strategy="epoch", output_dir="model").save_model()
    for name in ("model", "model/checkpoint-6", "model-report"):
        assert find_report_directory(Path(name)).resolve() == Path("model-report").resolve()
    with open_session("model-report") as session:
        assert all(session.get_batch("Ann", RowQuery())["columns"]["text"])
    Path("model").rename("moved")
    with pytest.raises(SystemExit, match="model's directory with no report beside it"):
        main(["review", "moved"])


def test_bad_input_names_the_fix():
    with pytest.raises(SystemExit, match="robusttrainer audit"):
        main(["review", "nowhere"])
    with pytest.raises(SystemExit, match=r"no file missing\.json"):
        main(["review", "saved", "--port", "0", "--decisions", "missing.json"])
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit, match="another --port"):
        main(["review", "saved", "--port", str(taken.getsockname()[1])])
    Path("saved/_label_report.parquet").write_text("truncated")
    with pytest.raises(SystemExit, match="The report in saved cannot be read"):
        main(["review", "saved"])


def test_the_commands_report_has_the_files_name_title_and_line_breaks():
    Path("export").mkdir()
    Path("export/jira.csv").touch()
    texts = pd.DataFrame({"Summary": ["A\ntitle"] * 96, "Description": ["one\r\n  two"] * 95 + [None]})
    ReportWriter(Path("audit"), texts, {"input_file": "export/jira.csv"}).write(get_report())
    report = LabelReport.load("audit")
    assert report.dataset_name == "jira.csv" and report.rows["text"][94:].tolist() == ["A title\none\n  two", "A title"]
