"""A Griffe extension that converts types in Hugging Face docstrings, such as (`int`, *optional*), to Google style."""

import re
from typing import Any

import griffe

PARAMETER_PATTERN = re.compile(r"^( +\*{0,2}\w+) \((`.*?)\):", re.MULTILINE)
RESULT_PATTERN = re.compile(r"^( *(?:Returns|Yields):\n +)(`[^:\n]*`):", re.MULTILINE)


def convert_type(description: str) -> str:
    """For example, from "`str` or `int`, *optional*" to "str | int"."""
    return (
        description.partition(", *optional*")[0].partition(", defaults to")[0].replace("`", "").replace(" or ", " | ")
    )


class DocstringTypes(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **kwargs: Any) -> None:
        if obj.docstring is None:
            return
        text = PARAMETER_PATTERN.sub(lambda match: f"{match[1]} ({convert_type(match[2])}):", obj.docstring.value)
        obj.docstring.value = RESULT_PATTERN.sub(lambda match: f"{match[1]}{convert_type(match[2])}:", text)
