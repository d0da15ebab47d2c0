"""Write the current format's files to `tests/stored/`. Run it once for each format, and commit the result.

python -m tests.create_stored_files
"""

import json
import shutil
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from hf_robusttrainer.arguments import METHODS
from hf_robusttrainer.files import FORMAT_VERSION, PAGE_FILE, STATE_FILE

from .support import create_text_dataset, run_training

STORED = Path(__file__).parent / "stored"


def compute_logits(directory):
    """The logits of each stored model in `directory` for a fixed input."""
    tokens = AutoTokenizer.from_pretrained(directory / "bilstm")("the red sky", return_tensors="pt")
    inputs = {"bilstm": tokens, "ngram_blend": tokens, "fnn": {"features": torch.arange(6.0)[None]}}
    return {
        name: AutoModelForSequenceClassification.from_pretrained(directory / name)(**values).logits[0].tolist()
        for name, values in inputs.items()
    }


def create_stored_files(directory, run_directory):
    dataset = create_text_dataset(30)
    expected = {"rows": dataset.to_dict()}
    for method in METHODS:
        settings = {"output_dir": str(run_directory / method), "save_strategy": "steps", "save_steps": 3}
        trainer = run_training("bilstm", data=dataset, method=method, contrastive_weight=0, **settings)
        (directory / f"checkpoint-{method}").mkdir(parents=True)
        for name in (STATE_FILE, "model.safetensors", "trainer_state.json"):
            shutil.copy(run_directory / method / "checkpoint-3" / name, directory / f"checkpoint-{method}")
        report = trainer.label_report()
        expected[f"first_{method}_selection"] = report.history[0]
        if method == "auto":
            trainer.save_model(run_directory / "bilstm")
            report.decide({3: 0, 5: None}).save(directory / "decisions.json")
            expected["report"] = report.to_pandas().to_dict("list")
    run_training("fnn").save_model(run_directory / "fnn")
    blend = AutoModelForSequenceClassification.from_pretrained(STORED / f"v{FORMAT_VERSION - 1}" / "ngram_blend")
    blend.save_pretrained(run_directory / "ngram_blend")
    omitted = shutil.ignore_patterns("training_args.bin", "*.py", PAGE_FILE)
    for name in ("bilstm", "bilstm-report", "fnn", "ngram_blend"):
        shutil.copytree(run_directory / name, directory / name, ignore=omitted)
    (directory / "expected.json").write_text(json.dumps(expected | compute_logits(directory)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        create_stored_files(STORED / f"v{FORMAT_VERSION}", Path(temporary_directory))
