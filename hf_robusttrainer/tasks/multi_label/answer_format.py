"""A language model's answer for any number of classes per example: `{"labels": ["bug", "ui"]}`."""

from collections.abc import Callable, Sequence
from typing import Any

from ..base.answer_format import Answer, AnswerFormat, CandidateSelector

CLOSING_BRACKETS = "]}"


class MultiLabelAnswerFormat(AnswerFormat):
    key = "labels"
    task_instruction = "List every class that applies to the text. The list may be empty."
    reply_instruction = (
        'Reply with only the JSON object {"labels": ["<class name>", ...]}. If you cannot tell, reply {"labels": null}.'
    )

    def get_value_schema(self) -> dict[str, Any]:
        return {"type": "array", "items": {"type": "string", "enum": list(self.class_names)}}

    def parse_value(self, value: Any) -> list[str]:
        names = {self.find_class_name(item) for item in (value if isinstance(value, list) else [value])}
        return [name for name in self.class_names if name in names]

    def generate_reply(self, select_candidate: CandidateSelector) -> str:
        """Select one class at a time. A candidate either closes the list or ends with a comma."""
        selected: list[str] = []
        while True:
            remaining = [name for name in self.class_names if name not in selected]
            replies = [self.format_reply([*selected, name]) for name in remaining]
            name_by_prefix = {}
            if len(remaining) > 1:
                prefixes = [reply.removesuffix(CLOSING_BRACKETS) + "," for reply in replies]
                name_by_prefix = dict(zip(prefixes, remaining, strict=True))
            if not selected:
                replies += [self.format_reply([]), self.format_reply(None)]
            candidate = select_candidate([*replies, *name_by_prefix])
            if candidate not in name_by_prefix:
                return candidate
            selected.append(name_by_prefix[candidate])

    def get_longest_reply(self) -> str:
        return self.format_reply(list(self.class_names))

    def restrict_answer(self, answer: Answer) -> Answer:
        return [name for name in answer or [] if name in self.class_names]

    def merge_answers(self, answers: Sequence[Answer], select_class: Callable[[list[str]], Answer]) -> Answer:
        # An abstention on one group leaves its classes unknown, which a list of names cannot express.
        if None in answers:
            return None
        return [name for answer in answers for name in answer or []]
