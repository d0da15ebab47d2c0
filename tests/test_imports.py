"""The root package's lazy names, and the commands that must start without Transformers."""

import ast

import pytest

import hf_robusttrainer
from benchmarks.chat_server import build_answer, serve_chat

from .annotate_support import build_issues, save_report
from .support import ROOT, run_python

# One subprocess covers the three commands, and then the import order that only a new process can show.
SCRIPT = """
import os, signal, sys, webbrowser

# Ctrl+C as soon as the review page is served.
webbrowser.open = lambda url: os.kill(os.getpid(), signal.SIGINT)
from robusttrainer.__main__ import main

main(["annotate", "report", "--model", "m", "--base_url", sys.argv[1], "--max_rows", "5", "--cache_dir", "cache"])
main(["review", "report"])
main(["apply", "issues.csv", "--decisions", "report/decisions.json", "--output", "corrected.csv"])
assert "transformers" not in sys.modules and "accelerate" not in sys.modules

from transformers import AutoModelForSequenceClassification

print(type(AutoModelForSequenceClassification.from_pretrained("bilstm")).__name__)
"""


def test_report_commands_do_not_import_transformers_and_a_later_import_registers_the_models():
    save_report("report")
    build_issues()[["text", "label"]].to_csv("issues.csv", index=False)
    config = hf_robusttrainer.BiLSTMConfig(vocab_size=8, embedding_size=4, hidden_size=4)
    hf_robusttrainer.BiLSTMForSequenceClassification(config).save_pretrained("bilstm")
    with serve_chat(lambda request: build_answer("bug")) as server:
        output = run_python("-c", SCRIPT, server.base_url, BROWSER="unused").stdout
    assert "m labelled 5 rows" in output and "Review " in output and "Wrote corrected.csv" in output
    assert output.endswith("BiLSTMForSequenceClassification\n")


def test_importing_the_package_after_transformers_registers_the_models():
    script = "import transformers, hf_robusttrainer; transformers.AutoConfig.for_model('robusttrainer-bilstm')"
    assert run_python("-c", script, check=False).returncode == 0


def test_public_names_resolve_and_are_typed_and_documented():
    tree = ast.parse((ROOT / "hf_robusttrainer" / "__init__.py").read_text("utf-8"))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.level]
    assert sorted(alias.name for node in imports for alias in node.names) == sorted(hf_robusttrainer.__all__)
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    for name in hf_robusttrainer.__all__:
        assert getattr(hf_robusttrainer, name).__name__ == name and name in dir(hf_robusttrainer)
        assert f"::: hf_robusttrainer.{name}\n" in reference


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="has no attribute 'RobustTrainr'"):
        hf_robusttrainer.RobustTrainr  # noqa: B018
