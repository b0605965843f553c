"""The result type of `wayfare doctor`'s checks."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """One check's result. A "note" is about something optional or expected. A note or a fault names its fix."""

    level: Literal["ok", "note", "fault"]
    subject: str
    text: str
