"""The README's first command runs on a machine with no compiler, and reaches nothing but a package registry."""

import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from .support import ROOT

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def list_packages(requirement):
    if not (self_reference := re.fullmatch(r"(?:\.|hf_robusttrainer)\[(.*)\]", requirement)):
        return {re.split("[<>=]", requirement)[0]}
    return {name for extra in self_reference[1].split(",") for inner in EXTRAS[extra] for name in list_packages(inner)}


@pytest.mark.parametrize("extra", [[], ["fasttext"]])
def test_fasttext_is_installed_only_on_request(extra):
    for name, script in {
        "scripts/setup.sh": (ROOT / "scripts/setup.sh").read_text(),
        ".venv/bin/pip": 'echo "$@"',
    }.items():
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(f"#!/bin/sh\n{script}")
        Path(name).chmod(0o755)
    pip_arguments = subprocess.check_output(["sh", "scripts/setup.sh", *extra], text=True).split()
    installed = set().union(*map(list_packages, pip_arguments))
    assert "pytest" in installed and ("fasttext" in installed) == bool(extra)


def test_the_first_command_uses_generated_data():
    assert "--dataset demo" in re.findall(r"```sh\n(.*)", (ROOT / "README.md").read_text("utf-8"))[0]
