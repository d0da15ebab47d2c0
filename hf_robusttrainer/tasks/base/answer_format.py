"""The JSON in which a language model answers. Each task type that supports language models has a subclass."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

# A class name, a list of class names, or `None` for an abstention.
Answer = str | list[str] | None
# Returns the candidate that the model prefers. Each candidate is a reply or the prefix of one.
CandidateSelector = Callable[[list[str]], str]

DECORATION_CHARACTERS = " \t\r\n\"'`*."


@dataclass(frozen=True)
class AnswerFormat(ABC):
    """A JSON object with one key, whose value is the answer or `null` for an abstention.

    Args:
        class_names (`tuple[str, ...]`): The classes that an answer may name.
    """

    class_names: tuple[str, ...]

    key: ClassVar[str]
    task_instruction: ClassVar[str]
    reply_instruction: ClassVar[str]

    @abstractmethod
    def get_value_schema(self) -> dict[str, Any]:
        """The JSON Schema of an answer that is not an abstention."""

    @abstractmethod
    def parse_value(self, value: Any) -> Answer:
        """Convert a decoded JSON value other than `null` to an answer, or raise `ValueError`."""

    @abstractmethod
    def generate_reply(self, select_candidate: CandidateSelector) -> str:
        """Build a valid reply by constrained decoding."""

    @abstractmethod
    def get_longest_reply(self) -> str:
        """The longest valid reply, which bounds the number of tokens to generate."""

    @abstractmethod
    def restrict_answer(self, answer: Answer) -> Answer:
        """The answer that is correct when only `class_names` are offered."""

    @abstractmethod
    def merge_answers(self, answers: Sequence[Answer], select_class: Callable[[list[str]], Answer]) -> Answer:
        """Combine the answers for disjoint groups of classes. `select_class` asks the model about some classes."""

    def get_schema(self) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": {self.key: {"anyOf": [self.get_value_schema(), {"type": "null"}]}},
            "required": [self.key],
            "additionalProperties": False,
        }

    def format_reply(self, answer: Answer) -> str:
        return json.dumps({self.key: answer}, ensure_ascii=False)

    def parse_reply(self, reply: str, is_truncated: bool = False) -> Answer:
        """Read the answer from a reply, or raise `ValueError`.

        Some servers ignore the schema, so the object may be surrounded by other text, and a complete reply may be a
        bare class name. A class name inside a sentence is never accepted: "not a bug" contains "bug".
        """
        if "<think>" in reply and "</think>" not in reply:
            raise ValueError("the reply ends inside its reasoning")
        reply = reply.rpartition("</think>")[2]
        if "{" not in reply and not is_truncated:
            return self.parse_value(reply)
        content, _ = json.JSONDecoder().raw_decode(reply, reply.index("{"))
        if self.key not in content:
            raise ValueError(f"the reply has no key {self.key!r}")
        return None if content[self.key] is None else self.parse_value(content[self.key])

    def find_class_name(self, value: Any) -> str:
        """The class that `value` names, ignoring letter case and quotes if that is unambiguous."""
        if value in self.class_names:
            return value
        normalized = str(value).strip(DECORATION_CHARACTERS).casefold()
        matches = [name for name in self.class_names if name.casefold() == normalized]
        if len(matches) != 1:
            raise ValueError(f"{value!r} is not a class name")
        return matches[0]
