#!/bin/sh
# Creates .venv with the package and its development tools. Running it again is quick.
# `sh scripts/setup.sh fasttext` adds that extra, which needs a C++ compiler.
set -eu
cd "$(dirname "$0")/.."
[ -x .venv/bin/pip ] || python3 -m venv .venv
# PyTorch first, at the release that the tests run on. Any build of it that is already there stays.
.venv/bin/pip install --quiet torch==2.13.0
.venv/bin/pip install --quiet --editable ".[dev${1:+,$1}]"
