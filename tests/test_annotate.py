"""`report.annotate` and `robusttrainer annotate`."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.chat_server import Response, build_answer, build_completion, serve_chat
from hf_robusttrainer import Decisions, LLMAnnotator, apply_decisions
from robusttrainer.__main__ import main

from .annotate_support import (
    CLASS_NAMES,
    build_dataset,
    build_issues,
    build_report,
    build_trainer,
    get_true_labels,
    save_report,
)
from .support import ROOT


def answer_correctly(request):
    return build_answer(get_true_labels([request.text])[0])


def get_requested_texts(server):
    return [request.text for request in server.requests]


def compute_suggestion_accuracy(report):
    return (report.to_pandas()["suggested_name"] == build_issues()["verified_label"]).mean()


def run_command(server, *flags):
    main(["annotate", "report", "--model", "m", "--base_url", server.base_url, "--cache_dir", "cache", *flags])


def test_a_models_answers_find_wrong_labels_but_verify_nothing(warnings):
    report, issues = build_report(), build_issues()
    decisions = report.annotate(get_true_labels, max_rows=150)
    rows = [entry["row"] for entry in decisions.entries]
    assert len(set(rows)) == 150 and {entry["source"] for entry in decisions.entries} == {"get_true_labels"}
    updated = report.update(decisions)
    assert not updated.rows["verified"].any() and updated.noise_estimate() is None
    assert updated.rows["label"].equals(report.rows["label"])
    assert compute_suggestion_accuracy(updated) >= max(0.95, compute_suggestion_accuracy(report))
    agreement_count = (issues["label"] == issues["verified_label"])[rows].sum()
    assert f"agrees with {agreement_count} of 150 labels" in warnings.text and "unreliable" not in warnings.text


def test_a_random_annotator_is_stopped_early_and_called_unreliable(warnings):
    generator, report = np.random.default_rng(0), build_report()
    decisions = report.annotate(lambda texts: generator.integers(2, size=len(texts)), max_rows=300, source="random")
    assert len(decisions.entries) < 300 and "stopped early" in warnings.text and "unreliable" in warnings.text
    assert compute_suggestion_accuracy(report.update(decisions)) >= compute_suggestion_accuracy(report) - 0.01
    decisions = report.annotate(lambda texts: generator.integers(2, size=len(texts)), 300, early_stopping=False)
    assert len(decisions.entries) == 300


def test_a_dataset_without_labels_trains_on_the_answers():
    decisions = build_report("none").annotate(get_true_labels, max_rows=100)
    trainer = build_trainer(apply_decisions(build_dataset("none"), decisions), "model")
    trainer.train()
    inputs = build_trainer(build_dataset(), "unused").train_dataset
    predictions = np.array(CLASS_NAMES)[trainer.predict(inputs).predictions.argmax(1)]
    assert (predictions == build_issues()["verified_label"]).mean() > 0.9


def test_multi_label_answers():
    def respond(request):
        return build_completion(json.dumps({"labels": get_true_labels([request.text])}))

    report = build_report("multi_label")
    with serve_chat(respond) as server:
        decisions = report.annotate(LLMAnnotator("m", server.base_url, cache_dir="cache"), max_rows=60)
    texts = [build_issues()["text"][entry["row"]] for entry in decisions.entries]
    assert [entry["label"] for entry in decisions.entries] == [[label] for label in get_true_labels(texts)]
    assert len(texts) == 60 and not report.update(decisions).rows["verified"].any()


def test_requests_hold_verified_examples_but_no_other_label_or_column():
    report, texts = build_report(), build_issues()["text"]
    checked = report.update(report.decide({0: "bug", 1: "bug", 2: "enhancement", 3: None}))
    with serve_chat(answer_correctly) as server:
        annotator = LLMAnnotator("m", server.base_url, max_examples=2, cache_dir="cache")
        decisions = checked.annotate(annotator, max_rows=1000, early_stopping=False)
    assert sorted(get_requested_texts(server)) == sorted(texts[4:])
    (prefix,) = {json.dumps(request.body["messages"][:-1]) for request in server.requests}
    contents = [json.loads(message["content"]) for message in json.loads(prefix)[1:]]
    assert contents == [texts[0], {"label": "bug"}, texts[2], {"label": "enhancement"}]
    assert "example.com" not in str(server.requests)
    assert report.update(decisions).rows["verified"].sum() == 3


def test_a_rerun_in_python_sends_no_request_twice():
    def respond(request):
        return Response({}, 401) if len(server.requests) == 70 else answer_correctly(request)

    def annotate():
        annotator = LLMAnnotator("m", server.base_url, cache_dir="cache")
        return build_report().annotate(annotator, max_rows=120, early_stopping=False)

    with serve_chat(respond) as server:
        with pytest.raises(PermissionError):
            annotate()
        decisions = annotate()
        assert annotate().entries == decisions.entries
    assert len(decisions.entries) == 120 and len(server.requests) == 121


def test_a_function_resumes_from_decisions_path_and_abstentions_count():
    calls = []

    def abstain_once_then_fail(texts):
        calls.append(texts)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return [None] * len(texts) if len(calls) == 1 else get_true_labels(texts)

    report = build_report()
    with pytest.raises(KeyboardInterrupt):
        report.annotate(abstain_once_then_fail, max_rows=80, decisions_path="decisions.json")
    decisions = report.annotate(abstain_once_then_fail, max_rows=80, decisions_path="decisions.json")
    assert [len(texts) for texts in calls] == [50, 30, 30] and not set(calls[0]) & set(calls[2])
    assert Decisions.load("decisions.json").entries == decisions.entries
    assert apply_decisions(build_dataset(), decisions)["label"][:] == build_dataset()["label"][:]


@pytest.mark.parametrize(
    ("changes", "annotator", "message"),
    [
        ({}, lambda texts: ["bug"], "one answer per text: it gave 1 for 10"),
        ({}, lambda texts: ["feature"] * len(texts), "'feature', which is not among"),
        ({"task": "regression"}, get_true_labels, "this task is regression"),
        ({"detector_outputs": None}, get_true_labels, "cannot learn from annotations"),
    ],
)
def test_invalid_input_is_refused(changes, annotator, message):
    with pytest.raises(ValueError, match=message):
        replace(build_report(), **changes).annotate(annotator, max_rows=10)


def test_a_report_without_text_is_refused():
    report = build_report()
    with pytest.raises(ValueError, match="no text to annotate"):
        replace(report, rows=report.rows.drop(columns="text")).annotate(get_true_labels)


def test_the_command_adds_to_the_decisions_and_a_rerun_sends_nothing(capsys):
    save_report("report")
    build_report().decide({0: "bug"}, source="ann").save("report/decisions.json")
    Path("classes.yaml").write_text("bug: Something fails.\n")
    with serve_chat(answer_correctly) as server:
        run_command(server, "--max_rows", "60", "--class_descriptions", "classes.yaml")
        output = capsys.readouterr().out
        run_command(server, "--max_rows", "60")
        assert len(server.requests) == 60 and "raise max_rows" in capsys.readouterr().out
        run_command(server, "--max_rows", "70", "--no_early_stopping")
    assert len(set(get_requested_texts(server))) == len(server.requests) == 70
    assert '"bug": Something fails.' in server.requests[0].body["messages"][0]["content"]
    assert "m labelled 60 rows" in output and "Tokens: 6,000 in and 420 out, in 60 requests" in output
    assert "robusttrainer train issues.csv --decisions report/decisions.json" in output
    assert [entry["source"] for entry in Decisions.load("report/decisions.json").entries] == ["ann"] + ["m"] * 70


def test_the_command_saves_the_answers_before_an_error_and_ends_with_one_line():
    def respond(request):
        return Response({}, 401) if len(server.requests) > 20 else answer_correctly(request)

    save_report("report")
    with serve_chat(respond) as server, pytest.raises(SystemExit, match="error: The API key is missing"):
        run_command(server, "--concurrency", "1")
    assert len(Decisions.load("report/decisions.json").entries) == 20


def test_rows_without_a_usable_reply_are_reported_and_not_recorded(capsys):
    save_report("report")
    with serve_chat(
        lambda request: build_completion("") if len(server.requests) == 1 else build_answer("bug")
    ) as server:
        run_command(server, "--max_rows", "10")
    assert "Rows without a usable reply: 1." in capsys.readouterr().out
    assert len(Decisions.load("report/decisions.json").entries) == 9


def test_a_dry_run_shows_the_prompt_and_sends_and_writes_nothing(capsys):
    save_report("report")
    files = set(Path().rglob("*"))
    with serve_chat(answer_correctly) as server:
        run_command(server, "--dry_run", "--max_rows", "40")
        assert not server.requests and set(Path().rglob("*")) == files
        output = capsys.readouterr().out
        run_command(server, "--max_rows", "40")
    assert all(message["content"] in output for message in server.requests[0].body["messages"])
    assert f"40 rows to {server.base_url} in 40 requests, with about " in output


@pytest.mark.parametrize(
    ("content", "message"),
    [("- bug", "must map each class name"), ("bug: [", "cannot be read"), ("bugs: It fails.", r"has \['bugs'\]")],
)
def test_invalid_class_descriptions_are_refused_before_any_request(content, message):
    save_report("report")
    Path("classes.yaml").write_text(content)
    with serve_chat(answer_correctly) as server, pytest.raises(SystemExit, match=message):
        run_command(server, "--class_descriptions", "classes.yaml")
    assert not server.requests


def test_the_documented_examples_with_a_server(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", "assets")
    page = (ROOT / "docs" / "annotate.md").read_text("utf-8")
    (program,) = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    (command,) = re.findall(r"^robusttrainer (annotate .*)", page, re.MULTILINE)
    documented_url = "http://localhost:11434/v1"
    assert documented_url in program and documented_url in command
    save_report("audit")
    with serve_chat(answer_correctly) as server:
        names = {"report": build_report()}
        exec(program.replace(documented_url, server.base_url), names)
        main(shlex.split(command.replace(documented_url, server.base_url)))
    assert len(names["decisions"].entries) == len(Decisions.load("audit/decisions.json").entries) == 100
    assert list(Path("assets").rglob("*.jsonl"))
