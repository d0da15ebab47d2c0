"""Requests to an OpenAI-compatible server, through the `openai` client."""

import os
import re
from typing import Any
from urllib.parse import urlsplit

import openai

from ...tasks.base.answer_format import Answer, AnswerFormat
from .backend import ContextLengthError, RequestError, Usage
from .prompt import Message

# The client backs off exponentially from 0.5 s, or waits as long as `Retry-After` says.
MAX_RETRIES = 6
# A wrong address is reported within seconds.
MAX_RETRIES_BEFORE_FIRST_REPLY = 2
# Tokens allowed beyond the longest valid reply: for a code fence, and for a model that reasons before it answers.
EXTRA_TOKENS, EXTRA_REASONING_TOKENS = 32, 2048
OPTIONAL_PARAMETER_PATTERNS = {
    "response_format": "response_format|json_schema|structured output",
    "temperature": "temperature",
    "max_tokens": "max_completion_tokens.*instead|unsupported.*max_tokens",
}
CONTEXT_LENGTH_PATTERN = re.compile(r"context.(length|size|window)|too (long|large)|max.model.len", re.IGNORECASE)
MAX_QUOTED_LENGTH = 300


def read_api_key(variable: str) -> str:
    api_key = os.environ.get(variable, "").strip()
    if not (api_key.isascii() and api_key.isprintable()):
        raise ValueError(f"The environment variable {variable} has characters that no API key has. Set it again.")
    return api_key


class ServerBackend:
    """Sends each request to `base_url` and to no other address.

    Args:
        model (`str`): The server's name for the model.
        base_url (`str`): The URL under which `chat/completions` is served.
        api_key_variable (`str`): The environment variable that holds the key. If it is unset, no key is sent.
        timeout (`float`): Seconds to wait for each reply.
        usage (`Usage`): Receives the token counts.
    """

    def __init__(self, model: str, base_url: str, api_key_variable: str, timeout: float, usage: Usage) -> None:
        self.model, self.base_url, self.api_key_variable, self.usage = model, base_url, api_key_variable, usage
        self._has_replied = False
        self._extra_tokens = EXTRA_TOKENS
        self._rejected_parameters: frozenset[str] = frozenset()
        self._api_key = read_api_key(api_key_variable)
        # A proxy from the environment would see plain HTTP requests. It only tunnels HTTPS.
        http_client = openai.DefaultHttpxClient(follow_redirects=False, trust_env=urlsplit(base_url).scheme == "https")
        self._client = openai.OpenAI(base_url=base_url, api_key="unused", timeout=timeout, http_client=http_client)
        # These override what the client takes from OPENAI_* variables, which are meant for another host.
        self._headers: dict[str, Any] = {
            "Authorization": f"Bearer {self._api_key}" if self._api_key else openai.Omit(),
            "OpenAI-Organization": openai.Omit(),
            "OpenAI-Project": openai.Omit(),
        }

    def request_answer(self, messages: list[Message], answer_format: AnswerFormat) -> Answer:
        extra_tokens = self._extra_tokens
        while True:
            reply, is_truncated = self._request_reply(messages, answer_format, extra_tokens)
            try:
                answer = answer_format.parse_reply(reply, is_truncated)
            except ValueError:
                if is_truncated and extra_tokens < EXTRA_REASONING_TOKENS:
                    extra_tokens = EXTRA_REASONING_TOKENS
                    continue
                problem = "was truncated" if is_truncated else "names no class"
                raise RequestError(f"the reply {self._quote(reply)!r} {problem}") from None
            self._extra_tokens = max(self._extra_tokens, extra_tokens)
            return answer

    def _build_parameters(self, answer_format: AnswerFormat, extra_tokens: int) -> dict[str, Any]:
        json_schema = {"name": "answer", "strict": True, "schema": answer_format.get_schema()}
        # A token covers at least one byte.
        max_tokens = min(len(answer_format.get_longest_reply().encode()), EXTRA_REASONING_TOKENS // 4) + extra_tokens
        parameters = {
            "response_format": {"type": "json_schema", "json_schema": json_schema},
            "temperature": 0,
            "max_tokens": max_tokens,
        }
        if "max_tokens" in self._rejected_parameters:
            parameters["max_completion_tokens"] = max_tokens
        return {name: value for name, value in parameters.items() if name not in self._rejected_parameters}

    def _request_reply(
        self, messages: list[Message], answer_format: AnswerFormat, extra_tokens: int
    ) -> tuple[str, bool]:
        """Return the reply and whether it is truncated. An optional parameter that the server rejects is dropped."""
        while True:
            parameters = self._build_parameters(answer_format, extra_tokens)
            max_retries = MAX_RETRIES if self._has_replied else MAX_RETRIES_BEFORE_FIRST_REPLY
            try:
                response = self._client.with_options(max_retries=max_retries).chat.completions.with_raw_response.create(
                    model=self.model,
                    messages=messages,  # type: ignore[arg-type]
                    extra_headers=self._headers,
                    **parameters,
                )
            except openai.APIError as error:
                rejected = self._find_rejected_parameters(error) & parameters.keys()
                if not rejected:
                    # The client's exception is not chained, because a server may echo the key in its message.
                    raise self._convert_error(error) from None
                self._rejected_parameters |= rejected
            else:
                self._has_replied = True
                return self._read_response(response.http_response)

    def _read_response(self, response: Any) -> tuple[str, bool]:
        try:
            completion = response.json()
            usage = completion.get("usage") or {}
            self.usage.add_request(usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0)
            choice = completion["choices"][0]
            return str(choice["message"].get("content") or ""), choice.get("finish_reason") == "length"
        except (ValueError, LookupError, TypeError, AttributeError):
            raise RequestError(f"the response {self._quote(response.text)!r} is not a chat completion") from None

    def _find_rejected_parameters(self, error: openai.APIError) -> frozenset[str]:
        is_invalid_request = isinstance(error, openai.BadRequestError | openai.UnprocessableEntityError)
        if not is_invalid_request or CONTEXT_LENGTH_PATTERN.search(error.message):
            return frozenset()
        patterns = OPTIONAL_PARAMETER_PATTERNS.items()
        return frozenset(name for name, pattern in patterns if re.search(pattern, error.message, re.IGNORECASE))

    def _convert_error(self, error: openai.APIError) -> OSError:
        if isinstance(error, openai.APITimeoutError):
            return RequestError("the request timed out")
        if not isinstance(error, openai.APIStatusError):
            return ConnectionError(f"Cannot connect to {self.base_url}. Check the URL, and that the server is running.")
        status, body = error.status_code, self._quote(error.response.text)
        description = f"{self.base_url} returned HTTP {status}: {body}"
        if status < 400:
            location = self._quote(error.response.headers.get("Location", "another address"))
            return OSError(
                f"{self.base_url} redirects to {location}, and texts are sent only to the URL that you name. "
                "If you trust that address, use it as the base URL."
            )
        if status in (401, 403):
            state = "was rejected" if self._api_key else "is missing"
            return PermissionError(
                f"The API key {state}. Set the environment variable {self.api_key_variable} to a key for this server, "
                f"or name another variable with api_key_variable. {description}"
            )
        if status in (402, 429):
            return OSError(f"The rate limit or quota is exhausted. Retry later, or lower concurrency. {description}")
        if status == 413 or CONTEXT_LENGTH_PATTERN.search(body):
            return ContextLengthError(description)
        if status in (404, 405) or (not self._has_replied and "model" in body.lower()):
            return OSError(
                f"Check the model name {self.model!r} and the base URL, which usually ends in /v1. {description}"
            )
        return RequestError(description)

    def _quote(self, server_text: str) -> str:
        """Shorten text from the server for an error message, with the API key redacted."""
        if self._api_key:
            server_text = server_text.replace(self._api_key, "[redacted]")
        return " ".join(server_text.split())[:MAX_QUOTED_LENGTH]
