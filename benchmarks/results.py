"""A file of results, one JSON line each, that several runners may append to."""

import json
from pathlib import Path
from typing import Any

from hf_robusttrainer import __version__

RESULTS_DIR = Path(__file__).parent / "results"


def read_results(path: Path) -> list[dict[str, Any]]:
    """Every whole result. A line that a kill cut short is passed over, so its run is repeated."""
    lines = path.read_text().splitlines() if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("}")]


def append_result(path: Path, result: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    is_cut_short = path.exists() and path.read_text()[-1:] not in ("", "\n")
    rounded = {name: round(value, 4) if isinstance(value, float) else value for name, value in result.items()}
    with path.open("a") as file:
        file.write("\n" * is_cut_short + json.dumps(rounded | {"release": __version__}) + "\n")
