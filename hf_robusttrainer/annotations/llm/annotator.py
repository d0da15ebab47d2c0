"""`LLMAnnotator`: labels texts with a language model, one text for each request."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from ...tasks.base.answer_format import Answer
from .backend import Backend, ContextLengthError, RequestError, Usage
from .cache import AnswerCache, get_default_cache_directory
from .prompt import Prompt, get_answer_format

DEFAULT_API_KEY_VARIABLE = "ROBUSTTRAINER_API_KEY"
MIN_PROMPT_LENGTH = 400
# Consecutive failures that end a run: before the first answer, and after it.
MAX_INITIAL_FAILURES, MAX_CONSECUTIVE_FAILURES = 5, 20


def validate_base_url(base_url: str) -> None:
    parts = urlsplit(base_url)
    if "@" in base_url or parts.query or parts.fragment:
        # The URL is not quoted, because it may contain a credential.
        raise ValueError("base_url must have no credentials, query or fragment. Put the key in the environment.")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError(f"base_url must be an HTTP or HTTPS URL such as http://localhost:8000/v1, not {base_url!r}.")


@dataclass(eq=False)
class LLMAnnotator:
    """A language model that labels texts, for `LabelReport.annotate`.

    Each request holds one text, and never its current label. The answer is a class or an abstention. Every answer is
    cached on disk as it arrives, so repeating a run sends no request twice.

    Args:
        model (`str`): The server's name for the model. Without `base_url`, the Hub name or directory of a Transformers
            language model, which runs in this process.
        base_url (`str`, *optional*): The URL of an OpenAI-compatible server. Texts are sent nowhere else.
        class_descriptions (`Mapping[str, str]`, *optional*): Descriptions of some or all classes, by class name.
        instructions (`str`, *optional*): What the texts are, and how to label them.
        api_key_variable (`str`): The environment variable that holds the server's key, if it needs one.
        concurrency (`int`): The maximum number of simultaneous requests to the server.
        timeout (`float`): Seconds to wait for each reply.
        max_prompt_length (`int`): The prompt's budget in characters. A text is truncated to a quarter of it, and a
            class list that exceeds five eighths of it is split across several requests.
        max_examples (`int`): The maximum number of verified rows that are shown as examples.
        cache_dir (`str`, *optional*): The directory of the answer cache, by default under `HF_HOME`.

    Attributes:
        usage (`Usage`): The totals `request_count`, `prompt_tokens`, `completion_tokens` and `cached_count`.

    Example:
        ```python
        annotator = LLMAnnotator(
            model="qwen3:8b",
            base_url="http://localhost:11434/v1",
            class_descriptions={"bug": "Something that used to work, or should work, fails."},
        )
        decisions = report.annotate(annotator, max_rows=500)
        ```
    """

    model: str
    base_url: str | None = None
    class_descriptions: Mapping[str, str] | None = None
    instructions: str | None = None
    api_key_variable: str = DEFAULT_API_KEY_VARIABLE
    concurrency: int = 8
    timeout: float = 120
    max_prompt_length: int = 16_000
    max_examples: int = 8
    cache_dir: str | os.PathLike[str] | None = None
    usage: Usage = field(default_factory=Usage, init=False, repr=False)

    def __post_init__(self) -> None:
        self.model = os.fspath(self.model)
        if self.base_url is not None:
            validate_base_url(self.base_url)
        if not self.api_key_variable.isidentifier():
            raise ValueError("api_key_variable must be the name of an environment variable, not the key itself.")
        for name, minimum in (("concurrency", 1), ("max_prompt_length", MIN_PROMPT_LENGTH), ("max_examples", 0)):
            if getattr(self, name) < minimum:
                raise ValueError(f"{name} must be at least {minimum}, not {getattr(self, name)}.")
        self._answer_count = 0
        self._consecutive_failures = 0

    def build_prompt(
        self, class_names: Sequence[str], task: str = "single_label", examples: Sequence[tuple[str, Answer]] = ()
    ) -> Prompt:
        """Combine this annotator's settings with a dataset's classes.

        Args:
            class_names (`Sequence[str]`): The classes to choose from.
            task (`str`): `single_label` or `multi_label`.
            examples (`Sequence[tuple]`): Pairs of a text and its verified answer.

        Returns:
            `Prompt`: Its `build_messages(text)` gives the chat messages of a request.
        """
        answer_format = get_answer_format(task)(tuple(class_names))
        descriptions = {str(name): text for name, text in (self.class_descriptions or {}).items()}
        if unknown_names := sorted(descriptions.keys() - set(class_names)):
            raise ValueError(f"class_descriptions has {unknown_names}, but the classes are {list(class_names)}.")
        examples = examples[: self.max_examples]
        return Prompt(answer_format, self.max_prompt_length, descriptions, self.instructions or "", examples)

    def iterate_answers(self, texts: Sequence[str], prompt: Prompt) -> Iterator[tuple[int, Answer | RequestError]]:
        """Label `texts`, yielding each result as it arrives.

        Requests are sent one at a time until one succeeds, so a wrong key or model name costs one request.

        Args:
            texts (`Sequence[str]`): The texts to label.
            prompt (`Prompt`): From `build_prompt`.

        Yields:
            `tuple`: An index into `texts`, and the answer (`None` for an abstention) or that text's `RequestError`.
        """
        indices_by_text: dict[str, list[int]] = {}
        for index, text in enumerate(texts):
            indices_by_text.setdefault(text, []).append(index)
        queued_texts = list(reversed(indices_by_text))
        pending: dict[Future[Answer], str] = {}
        # Leaving this block waits for the requests in flight, whose answers are cached even after an interrupt.
        with ThreadPoolExecutor(self.concurrency) as executor:
            while queued_texts or pending:
                is_concurrent = self.base_url is not None and self.usage.request_count > 0
                while queued_texts and len(pending) < (self.concurrency if is_concurrent else 1):
                    text = queued_texts.pop()
                    pending[executor.submit(self._annotate_text, text, prompt)] = text
                for future in wait(pending, return_when=FIRST_COMPLETED).done:
                    result = self._get_result(future)
                    for index in indices_by_text[pending.pop(future)]:
                        yield index, result

    def _get_result(self, future: Future[Answer]) -> Answer | RequestError:
        try:
            answer = future.result()
        except RequestError as error:
            self._consecutive_failures += 1
            max_failures = MAX_CONSECUTIVE_FAILURES if self._answer_count else MAX_INITIAL_FAILURES
            if self._consecutive_failures < max_failures:
                return error
            self._consecutive_failures = 0
            raise OSError(
                f"{self.model} gave no answer for {max_failures} texts in a row. Last error: {error}"
            ) from None
        self._answer_count += 1
        self._consecutive_failures = 0
        return answer

    def _annotate_text(self, text: str, prompt: Prompt) -> Answer:
        """Halve the prompt's budget until it fits the model's context."""
        while True:
            try:
                return self._annotate_by_groups(text, prompt)
            except ContextLengthError:
                prompt = replace(prompt, max_length=prompt.max_length // 2)
                if prompt.max_length < MIN_PROMPT_LENGTH:
                    raise

    def _annotate_by_groups(self, text: str, prompt: Prompt) -> Answer:
        answers = [self._request_answer(text, group) for group in prompt.split_classes()]
        return prompt.answer_format.merge_answers(
            answers, lambda selected_names: self._annotate_by_groups(text, prompt.restrict_classes(selected_names))
        )

    def _request_answer(self, text: str, prompt: Prompt) -> Answer:
        messages = prompt.build_messages(text)
        if messages in self._cache:
            self.usage.add_cache_hit()
        else:
            self._cache[messages] = self._backend.request_answer(messages, prompt.answer_format)
        return self._cache[messages]

    @cached_property
    def _cache(self) -> AnswerCache:
        directory = get_default_cache_directory() if self.cache_dir is None else Path(self.cache_dir)
        if self.base_url is not None:
            return AnswerCache(directory, [self.base_url.rstrip("/"), self.model])
        # A model directory may be overwritten with other weights.
        files = sorted(Path(self.model).glob("*.safetensors"))
        return AnswerCache(directory, [self.model, [file.stat().st_mtime_ns for file in files]])

    @cached_property
    def _backend(self) -> Backend:
        # Each backend's imports are slow, and only one is needed.
        if self.base_url is None:
            from .local_backend import LocalBackend

            return LocalBackend(self.model, self.usage)
        from .server_backend import ServerBackend

        return ServerBackend(self.model, self.base_url, self.api_key_variable, self.timeout, self.usage)
