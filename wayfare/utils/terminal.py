"""Makes text from files, servers and agents safe to print and to store."""

import re

# C0 and C1 controls but tab and line feed, bidirectional overrides and isolates, and surrogates.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_text(text: object) -> str:
    r"""Return `str(text)` with terminal control codes and lone surrogates as visible escapes, such as `\x1b`."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def escape_line(text: object) -> str:
    """Return `escape_text(text)` with line feeds escaped too, for an id or a table cell."""
    return escape_text(text).replace("\n", r"\n")


def escape_surrogates(text: str) -> str:
    """Return text that UTF-8 and JSON can store. Only lone surrogates change, to visible escapes."""
    return text.encode(errors="backslashreplace").decode()
