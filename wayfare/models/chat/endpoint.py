"""A chat model behind any OpenAI-compatible endpoint."""

import json
from collections.abc import Sequence
from typing import Any

import openai
import orjson

from wayfare.errors import EpisodeError, InputError
from wayfare.models.chat.config import TOKEN_LIMIT_FIELDS, ChatConfig, parse_extra_body
from wayfare.models.chat.credentials import is_openai_url, resolve_credentials
from wayfare.models.chat.http import BoundedHttpClient, ResponseTooLargeError
from wayfare.models.completions import ChatCompletion, Message
from wayfare.utils.fingerprints import Fingerprint
from wayfare.utils.terminal import escape_text

_COMPLETE_FINISH_REASONS = frozenset({"", "stop", "stop_sequence", "eos", "eos_token", "end_turn"})
_TRUNCATED_FINISH_REASONS = frozenset({"length", "max_tokens", "model_length"})
_MAX_CHARACTERS_PER_TOKEN = 256
_RESPONSE_OVERHEAD_BYTES = 4 << 20
"""Allowance for everything in a response besides the reply, such as log probabilities."""
_MAX_QUOTED_CHARACTERS = 300
_MAX_TOKEN_COUNT = 2**31
_MIN_SECRET_LENGTH = 8
"""A shorter key is a placeholder such as EMPTY, and redacting it would corrupt ordinary replies."""


class _TokenLimitRejectedError(EpisodeError):
    """The server rejected the request field that holds the token limit."""


class ChatEndpoint:
    """Chat completions through the `openai` client, with its retries.

    Args:
        config: The model and its endpoint.
        limit_option: The user's name for `config.max_tokens`, for error messages.
        check_messages: The request that `check_connection` sends, in place of a short text.
    """

    def __init__(
        self, config: ChatConfig, limit_option: str = "max_tokens", check_messages: Sequence[Message] = ()
    ) -> None:
        self._config = config
        self._limit_option = limit_option
        self._check_messages = check_messages or [{"role": "user", "content": "Reply with one word."}]
        self._credentials = resolve_credentials(config)
        self._url = self._credentials.url
        # OpenAI's newer models reject the older name, and some other servers ignore the newer.
        self._limit_field = "max_completion_tokens" if is_openai_url(self._url) else "max_tokens"
        self._extra_body = parse_extra_body(config.extra_body)
        self._temperature = {} if config.temperature is None else {"temperature": config.temperature}
        self._max_reply_characters = _MAX_CHARACTERS_PER_TOKEN * config.max_tokens
        self.identity: dict[str, Any] = {"model": config.model, "max_tokens": config.max_tokens, **self._temperature}
        if self._extra_body:
            self.identity["extra_body"] = self._extra_body
        # Two servers may give different weights the same name, so they share no cached replies.
        self.cache_scope = self._url
        self._served_model = ""
        """The model that the server reported in `check_connection`. Empty if it reported none."""
        max_response_bytes = _RESPONSE_OVERHEAD_BYTES + self._max_reply_characters
        self._client = openai.AsyncOpenAI(
            base_url=self._url,
            # A placeholder: the HTTP client sets the Authorization header.
            api_key="none",
            timeout=config.timeout,
            max_retries=config.retries,
            http_client=BoundedHttpClient(self._credentials, config.timeout, max_response_bytes),
        )

    @property
    def fingerprint(self) -> Fingerprint:
        """The model that the server says it runs."""
        return {"served model": self._served_model}

    async def check_connection(self) -> None:
        """Make one call, which proves the URL, key and model, and finds the token limit's field name.

        Raises:
            InputError: The call failed, or the model gave no answer.
        """
        try:
            try:
                completion, self._served_model = await self._request_completion(self._check_messages)
            except _TokenLimitRejectedError:
                (self._limit_field,) = TOKEN_LIMIT_FIELDS - {self._limit_field}
                completion, self._served_model = await self._request_completion(self._check_messages)
        except EpisodeError as error:
            raise InputError(f"{error} {self._get_check_hint()}") from None
        # A long answer to this prompt says nothing about the length of the answers to the real ones.
        if completion.problem or not completion.answer:
            problem = completion.find_problem(self._limit_option)
            raise InputError(f"Model {self._config.model} at {self._url} {problem}.")

    def _get_check_hint(self) -> str:
        content = self._check_messages[0]["content"]
        image_count = 0 if isinstance(content, str) else sum(part["type"] == "image_url" for part in content)
        images = f" and accepts {image_count} images in a request" if image_count else ""
        return f"Check `base_url` and `model`, and that the server is up{images}."

    async def request_completion(self, messages: Sequence[Message]) -> ChatCompletion:
        """Return a reply.

        Raises:
            EpisodeError: The request failed after its retries, or another model answered than in `check_connection`.
        """
        completion, served_model = await self._request_completion(messages)
        if served_model and served_model != self._served_model:
            raise EpisodeError(
                f"{self._url} now serves model {served_model!r}, but served {self._served_model!r} when this command "
                "started. Restore that model and repeat the command."
            )
        return completion

    async def _request_completion(self, messages: Sequence[Message]) -> tuple[ChatCompletion, str]:
        """Return a reply, and the model that the server says it ran."""
        body = {
            "model": self._config.model,
            "messages": list(messages),
            self._limit_field: self._config.max_tokens,
            **self._temperature,
            **self._extra_body,
        }
        try:
            # Not the typed `chat.completions.create`, which spends milliseconds a call on checking its arguments.
            # The client's own JSON encoder spends as long again on base64 images.
            content = await self._client.post("/chat/completions", content=orjson.dumps(body), cast_to=bytes)
        except (openai.OpenAIError, ValueError, orjson.JSONEncodeError) as error:
            raise self._convert_error(error) from None
        try:
            response = json.loads(content)
            return self._parse_completion(response), self._quote_text(response.get("model") or "")
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
            raise EpisodeError(f"{self._url} sent something other than a chat completion.") from None

    def _parse_completion(self, response: dict[str, Any]) -> ChatCompletion:
        if error := response.get("error"):
            return ChatCompletion("", 0, 0, f"failed: {self._quote_text(error)}")
        choice = response["choices"][0]
        message = choice["message"]
        finish_reason = (choice.get("finish_reason") or "").lower()
        usage = response.get("usage") or {}
        completion_tokens = _read_token_count(usage, "completion_tokens")
        content = message.get("content") or ""
        parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
        text = "".join(part["text"] for part in parts if part["type"] == "text")
        is_truncated = finish_reason in _TRUNCATED_FINISH_REASONS or (
            not finish_reason and completion_tokens >= self._config.max_tokens
        )

        problem = ""
        if message.get("refusal") or finish_reason == "content_filter" or any("refusal" in part for part in parts):
            problem = "refused to answer"
        elif error := choice.get("error"):
            problem = f"failed: {self._quote_text(error)}"
        elif not is_truncated and finish_reason not in _COMPLETE_FINISH_REASONS:
            problem = f"did not complete its reply: `finish_reason` is {self._quote_text(finish_reason)!r}"
        elif len(text) > self._max_reply_characters:
            problem = f"sent {len(text):,} characters, which exceeds `{self._limit_option}` {self._config.max_tokens}"
        text = "" if problem else self._clean_text(text).strip()
        return ChatCompletion(text, _read_token_count(usage, "prompt_tokens"), completion_tokens, problem, is_truncated)

    def _convert_error(self, error: Exception) -> EpisodeError:
        # Servers quote a wrong key back, whole or in part.
        if isinstance(error, openai.AuthenticationError | openai.PermissionDeniedError):
            hint = self._credentials.denial_hint
            return EpisodeError(f"{self._url} denied access (HTTP {error.status_code}). {hint}.")
        prefix = f"Model {self._config.model} at {self._url}"
        if isinstance(error, openai.APITimeoutError):
            return EpisodeError(f"{prefix} timed out after {self._config.timeout:g} s. Raise `timeout` if it is slow.")
        cause = error.__cause__ if isinstance(error.__cause__, ResponseTooLargeError) else error
        message = f"{prefix} failed: {self._quote_text(cause).rstrip('.')}."
        if isinstance(error, openai.BadRequestError | openai.UnprocessableEntityError):
            if any(field in str(error) for field in TOKEN_LIMIT_FIELDS):
                return _TokenLimitRejectedError(message)
            if self._temperature and "temperature" in str(error):
                return EpisodeError(f"{message} Set `temperature` to None if the model accepts only its default.")
        return EpisodeError(message)

    def _clean_text(self, text: str) -> str:
        """Return a server's text without the key or unsafe characters."""
        if len(self._credentials.key) >= _MIN_SECRET_LENGTH:
            text = text.replace(self._credentials.key, "[key]")
        return escape_text(text.replace("\r\n", "\n"))

    def _quote_text(self, value: object) -> str:
        """Return a server's value as one short, safe line."""
        return " ".join(self._clean_text(str(value)).split())[:_MAX_QUOTED_CHARACTERS]

    async def close(self) -> None:
        """Close the connections."""
        await self._client.close()


def _read_token_count(usage: dict[str, Any], name: str) -> int:
    """Return a count from `usage`, or 0 if it is absent or impossible."""
    count = usage.get(name)
    return int(count) if isinstance(count, int | float) and 0 <= count < _MAX_TOKEN_COUNT else 0
