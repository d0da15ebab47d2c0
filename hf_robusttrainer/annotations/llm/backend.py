"""The interface between the annotator and a language model, and the errors that concern only one text."""

from dataclasses import astuple, dataclass
from threading import Lock
from typing import Protocol

from ...tasks.base.answer_format import Answer, AnswerFormat
from .prompt import Message


class RequestError(OSError):
    """One request gave no answer. Requests for other texts may still succeed."""


class ContextLengthError(RequestError):
    """The prompt exceeds the model's context length."""


@dataclass
class Usage:
    """Running totals of a model's work. Token counts are those that the server or the tokenizer reported."""

    request_count: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_count: int = 0

    def __post_init__(self) -> None:
        self._lock = Lock()

    def add_request(self, prompt_tokens: int, completion_tokens: int) -> None:
        with self._lock:
            self.request_count += 1
            self.prompt_tokens += prompt_tokens
            self.completion_tokens += completion_tokens

    def add_cache_hit(self) -> None:
        with self._lock:
            self.cached_count += 1

    def __sub__(self, earlier: "Usage") -> "Usage":
        return Usage(*(now - before for now, before in zip(astuple(self), astuple(earlier), strict=True)))


class Backend(Protocol):
    def request_answer(self, messages: list[Message], answer_format: AnswerFormat) -> Answer:
        """Return the model's answer.

        Raises `RequestError` if only this request failed, and another `OSError` or a `ValueError` if all would.
        """
