"""A language model's answer for one class per example: `{"label": "bug"}`."""

from collections.abc import Callable, Sequence
from typing import Any

from ..base.answer_format import Answer, AnswerFormat, CandidateSelector


class SingleLabelAnswerFormat(AnswerFormat):
    key = "label"
    task_instruction = "Choose the one class that fits the text best."
    reply_instruction = (
        'Reply with only the JSON object {"label": "<class name>"}. '
        'If no class fits or you cannot tell, reply {"label": null}.'
    )

    def get_value_schema(self) -> dict[str, Any]:
        return {"type": "string", "enum": list(self.class_names)}

    def parse_value(self, value: Any) -> str:
        return self.find_class_name(value)

    def generate_reply(self, select_candidate: CandidateSelector) -> str:
        return select_candidate([self.format_reply(answer) for answer in (*self.class_names, None)])

    def get_longest_reply(self) -> str:
        return self.format_reply(max(self.class_names, key=lambda name: len(name.encode())))

    def restrict_answer(self, answer: Answer) -> Answer:
        return answer if answer in self.class_names else None

    def merge_answers(self, answers: Sequence[Answer], select_class: Callable[[list[str]], Answer]) -> Answer:
        selected_names = [answer for answer in answers if isinstance(answer, str)]
        if len(selected_names) > 1:
            return select_class(selected_names)
        return selected_names[0] if selected_names else None
