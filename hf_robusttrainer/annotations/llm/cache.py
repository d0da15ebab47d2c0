"""Every answer is appended to a file when it arrives, so that no request is paid for twice."""

import hashlib
import json
from pathlib import Path
from threading import Lock
from typing import Any

from huggingface_hub import constants

from ...errors import explain_errors
from ...tasks.base.answer_format import Answer
from .prompt import Message


def compute_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def get_default_cache_directory() -> Path:
    return Path(constants.HF_ASSETS_CACHE) / "hf_robusttrainer" / "annotations"


class AnswerCache:
    """One model's answers, as JSON Lines of `[hash of the messages, answer]`. The file holds no text and no key.

    Args:
        directory (`Path`): Holds one file for each model.
        model_identity (`list`): JSON values that identify the model, such as its name and its server's URL.
    """

    def __init__(self, directory: Path, model_identity: list[Any]) -> None:
        self.path = directory / f"{compute_hash(model_identity)}.jsonl"
        self._lock = Lock()
        self._answers: dict[str, Answer] = {}
        # An unwritable directory is reported before any request is paid for.
        with explain_errors(f"The answer cache cannot be written in {directory}. Name another cache_dir"):
            directory.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab+") as file:
                file.seek(0)
                lines = file.readlines()
        for line in lines:
            try:
                key, answer = json.loads(line)
            except ValueError:
                # A blank line, or a record that was cut off by a kill or a full disk.
                continue
            self._answers[key] = answer

    def __contains__(self, messages: list[Message]) -> bool:
        return compute_hash(messages) in self._answers

    def __getitem__(self, messages: list[Message]) -> Answer:
        return self._answers[compute_hash(messages)]

    def __setitem__(self, messages: list[Message], answer: Answer) -> None:
        key = compute_hash(messages)
        with self._lock, self.path.open("ab") as file:
            # The leading newline separates this record from an incomplete one before it.
            file.write(f"\n{json.dumps([key, answer])}".encode())
            self._answers[key] = answer
