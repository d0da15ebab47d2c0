"""The export formats of issue trackers."""

import json
from pathlib import Path

import pandas as pd
import pytest

from .file_support import read_examples, read_pairs

EXPECTED = [("Crash It broke", "Bug"), ("Theme", "Task")]
FIELDS = [("Crash", "It broke", "Bug"), ("Theme", None, "Task")]
GITHUB = [{"number": 1, "title": title, "body": body, "labels": [{"name": label}]} for title, body, label in FIELDS]
GRAPHQL = [issue | {"labels": {"nodes": issue["labels"]}} for issue in GITHUB]
JIRA = [{"key": "A", "fields": {"summary": s, "description": d, "issuetype": {"name": t}}} for s, d, t in FIELDS]
JIRA_CSV = (
    'Summary,Issue key,Issue Type,Labels,Labels,Description\nCrash,A-1,Bug,p1,ui,"It\nbroke"\nTheme,A-2,Task,db,,\n'
)


@pytest.mark.parametrize(
    "pages",
    [
        [GITHUB],
        [[issue] for issue in GITHUB] + [[]],
        [{"total_count": 2, "items": [issue]} for issue in GITHUB],
        [{"data": {"repository": {"issues": {"nodes": [issue], "pageInfo": {}}}}} for issue in GRAPHQL],
        [{"data": {"search": {"edges": [{"node": issue} for issue in GRAPHQL]}}}],
        [{"total": 2, "issues": [issue]} for issue in JIRA] + [{"total": 2, "issues": []}],
    ],
)
def test_concatenated_or_nested_pages(pages):
    assert read_pairs("issues.json", "".join(map(json.dumps, pages))) == EXPECTED
    assert read_pairs("issues.json", json.dumps(pages, indent=1)) == EXPECTED


def test_an_envelope_with_a_title_and_a_row_with_items_are_distinguished():
    assert read_pairs("issues.json", json.dumps({"title": "Export", "issues": GITHUB})) == EXPECTED
    orders = [{"text": "a", "label": "x", "items": []}, {"text": "b", "label": "y", "items": GITHUB}]
    assert read_pairs("orders.jsonl", "\n".join(map(json.dumps, orders))) == [("a", "x"), ("b", "y")]
    assert read_pairs("orders.json", json.dumps(orders)) == [("a", "x"), ("b", "y")]


def test_jiras_rich_text():
    words = [{"type": "text", "text": "It br"}, {"type": "text", "text": "oke", "marks": [{"type": "strong"}]}]
    words += [{"type": "hardBreak"}, {"type": "mention", "attrs": {"id": "7", "text": "@Ann"}}]
    code = {"type": "codeBlock", "content": [{"type": "text", "text": "exit 1"}]}
    document = {"type": "doc", "version": 1, "content": [{"type": "paragraph", "content": words}, code]}
    issues = [{"fields": JIRA[0]["fields"] | {"description": document}}, JIRA[1]]
    assert read_pairs("jira.json", json.dumps({"issues": issues})) == [
        ("Crash It broke @Ann exit 1", "Bug"),
        EXPECTED[1],
    ]


def test_jiras_repeated_columns():
    assert read_pairs("jira.csv", JIRA_CSV) == EXPECTED
    assert [label for _, label in read_pairs("jira.csv", label_column="labels", classes=["ui", "db"])] == ["ui", "db"]
    assert read_pairs("jira.csv", text_columns=["Labels"]) == [("p1 ui", "Bug"), ("db", "Task")]


def test_several_labels():
    issues = [*GITHUB, {"title": "Both", "labels": [{"name": "Bug"}, {"name": "p1"}]}, {"title": "x", "labels": []}]
    Path("plain.csv").write_text('Title,Labels\nCrash It broke,Bug\nTheme,Task\nBoth,"p1, Bug"')
    Path("github.json").write_text(json.dumps(issues))
    pd.DataFrame(issues).to_csv("from_pandas.csv")
    for name in ("github.json", "plain.csv", "from_pandas.csv"):
        assert read_pairs(name) == EXPECTED
        assert read_pairs(name, classes=["Bug", "Task"]) == [*EXPECTED, ("Both", "Bug")]


@pytest.mark.parametrize(
    "fields", [{"pull_request": {"merged_at": None}}, {"pull_request": {}}, {"isPullRequest": True}]
)
def test_pull_requests_are_counted_and_left_out(fields):
    pulls = [issue | fields for issue in GITHUB]
    assert read_pairs("github.json", json.dumps([*pulls, *GITHUB, {"title": "x"}])) == EXPECTED
    examples = read_examples("github.json")
    assert examples.rows.index.tolist() == [2, 3]
    assert "Left out: 1 with no label; 2 pull requests." in examples.describe()
    assert read_pairs("pulls.json", json.dumps(pulls)) == EXPECTED
