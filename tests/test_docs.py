"""The docs' examples run as they are written, with a tiny model in a folder that has the Hub model's name."""

import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest
from transformers import Trainer

from hf_robusttrainer import LabelReport
from hf_robusttrainer.backbones import text_model
from hf_robusttrainer.data.demo import demo_issues
from robusttrainer.__main__ import DEFAULT_MODEL, main

from .page_support import run_review_command, send_request
from .support import ROOT, create_arguments, create_model, create_text_dataset, get_tokenizer

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def commands(page, start):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith(start)]
    return [shlex.split(line, comments=True) for line in lines]


@pytest.fixture(autouse=True)
def stand_ins(use_temporary_directories):
    issues = demo_issues(size=300)
    issues[["text", "label"]][:260].to_csv("issues.csv")
    issues[["text", "label"]][260:].to_csv("newer.csv")
    vocabulary = text_model("bilstm", issues["text"], "ab")[1]
    for name in (DEFAULT_MODEL, "google/bert_uncased_L-2_H-128_A-2"):
        create_model("bert", vocab_size=len(vocabulary), initializer_range=0.3).bert.save_pretrained(name)
        vocabulary.save_pretrained(name)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples(page):
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert names["trainer"].label_report().to_pandas()["flagged"].any()


def test_the_readmes_diff(capsys):
    for dropped in "+-":
        script = "\n".join(line[1:] for line in blocks("README.md", "diff")[0].splitlines() if line[:1] != dropped)
        names = {
            "model": create_model("bert"),
            "args": create_arguments(),
            "train": create_text_dataset(),
            "tokenizer": get_tokenizer(),
        }
        exec(script, names | {"Trainer": Trainer})
        assert ("[20 rows x" in capsys.readouterr().out) == (dropped == "-")


def test_the_readmes_commands(capsys):
    walk = {command[1]: command[1:] for command in commands("README.md", "robusttrainer")}
    published, issues = walk["predict"][1], pd.read_csv("issues.csv")
    main(walk["audit"])
    right = ({"bug", "enhancement"} - {issues["label"][0]}).pop()
    with run_review_command(*walk["review"]) as (address, _):
        send_request(f"{address}decisions", [{"row": 0, "label": right}])
    main(walk["apply"])
    assert pd.read_csv("corrected.csv")["label"][0] == right
    # `test_hub.py` covers the push.
    main([flag for flag in walk["train"] if flag != "--push_to_hub"] + ["--output_dir", published])
    assert LabelReport.load(published).rows["verified"][0] and "Plain Trainer" in capsys.readouterr().out
    main(walk["evaluate"])
    assert "on 40 rows" in capsys.readouterr().out
    main(walk["predict"])
    assert pd.read_csv("predictions.csv")["text"].equals(pd.read_csv("newer.csv")["text"])


def test_the_command_page():
    for command in commands("docs/command.md", "robusttrainer"):
        main(command[1:])
        if command[1] == "audit":
            LabelReport.load("audit").decide({0: "bug"}).save("decisions.json")
    assert set(pd.read_csv("predictions.csv")["predicted_label"]) == {"bug", "enhancement"}


@pytest.mark.parametrize(
    "command", [c for c in commands("docs/recipes.md", "accelerate") if "demo" in c], ids=lambda c: c[2]
)
def test_the_recipes_page(command, monkeypatch):
    monkeypatch.setattr(sys, "argv", command[2:])
    runpy.run_path(str(ROOT / command[2]), run_name="__main__")
    assert json.loads(Path("out/all_results.json").read_text())["eval_mcc"] > 0.7


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]+)#?([^)]*)\)", page.read_text("utf-8")):
        assert (page.parent / path).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / path).read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
