"""Chat messages, a model's reply, and the checks that decide whether it may be used."""

from typing import Any, NamedTuple

Message = dict[str, Any]
"""OpenAI's form: a `role`, and a `content` of text or of parts. Endpoints also take `image_url` parts."""

_REASONING_START = "<think>"
_REASONING_END = "</think>"


class ChatCompletion(NamedTuple):
    """A model's reply, after `utils.terminal.escape_text`."""

    text: str
    prompt_tokens: int
    completion_tokens: int
    problem: str = ""
    """Why generation failed, as a predicate of "Model NAME". Empty if it did not."""
    is_truncated: bool = False
    """Whether generation stopped at the token limit."""

    @property
    def answer(self) -> str:
        """The text without reasoning."""
        return strip_reasoning(self.text)

    def find_problem(self, limit_option: str) -> str:
        """Return why the reply is unusable, or "". `limit_option` is the name of the token limit's setting."""
        if self.problem:
            return self.problem
        if self.is_truncated:
            return describe_truncation(self.answer, limit_option)
        return "" if self.answer else "gave an empty reply"


def describe_truncation(answer: str, limit_option: str) -> str:
    """Return the predicate of an error message for a reply that reached the token limit `limit_option`."""
    if answer:
        return f"reached `{limit_option}` before the end of its reply. Raise `{limit_option}`"
    return (
        f"used up `{limit_option}` before it answered. Raise `{limit_option}` or, at an endpoint, reduce its "
        'reasoning with `extra_body`, such as {"reasoning_effort": "none"}'
    )


def strip_reasoning(text: str) -> str:
    """Return the text after the last reasoning block. A block that was never closed is no answer."""
    return text.rpartition(_REASONING_END)[2].partition(_REASONING_START)[0].strip()
