"""The messages and images of a vision-language chat."""

import itertools
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from wayfare.errors import InputError
from wayfare.models.completions import Message
from wayfare.models.resizing import Pixels, resize_to_copy

type ContentPart = dict[str, object]
"""A text or image part of a message's `content`."""


class Picture:
    """An input image, hashed by identity. Its cached encodings are freed when it is garbage-collected.

    Args:
        pixels: uint8 [H, W, 3], an array or a tensor on any device. It is copied.
        size: The (width, height) to resize to with Pillow's bicubic filter. By default the size of `pixels`.
        pose: The camera pose for explicit geometry: meters forward and left of any fixed origin, and heading in
            radians to the left.

    Raises:
        InputError: `pixels` has the wrong shape or dtype, or a dimension is not positive.
    """

    __slots__ = ("__weakref__", "pixels", "pose", "size", "unique_id")

    def __init__(
        self, pixels: Pixels, size: tuple[int, int] | None = None, pose: Sequence[float] | None = None
    ) -> None:
        shape = tuple(pixels.shape)
        if len(shape) != 3 or shape[2] != 3 or not str(pixels.dtype).endswith("uint8"):
            raise InputError(f"`pixels` must be uint8 [H, W, 3], got {pixels.dtype} {list(shape)}.")
        self.size = (int(size[0]), int(size[1])) if size else (shape[1], shape[0])
        if min(*self.size, *shape) < 1:
            raise InputError(f"Image dimensions must be >= 1, got `pixels` {list(shape)} and `size` {self.size}.")
        self.pixels: Pixels = resize_to_copy(pixels, self.size)
        self.pose = None if pose is None else (float(pose[0]), float(pose[1]), float(pose[2]))
        # A cache key that holds no reference. `id` is unsuitable, because it is reused after deallocation.
        self.unique_id = uuid.uuid4().int


@dataclass(frozen=True)
class Turn:
    """One chat message. Special tokens in its text are escaped.

    Args:
        role: The author of the message.
        parts: Strings and images, in order, or a single string.

    Raises:
        InputError: `role` is unknown, or a part has another type.
    """

    role: Literal["system", "user", "assistant"]
    parts: Sequence[str | Picture]

    def __post_init__(self) -> None:
        # Copied to a tuple, because another thread reads it while the caller may modify its list.
        object.__setattr__(self, "parts", (self.parts,) if isinstance(self.parts, str) else tuple(self.parts))
        if self.role not in ("system", "user", "assistant"):
            raise InputError(f"`role` must be system, user or assistant, got {self.role!r}.")
        if not all(isinstance(part, str | Picture) for part in self.parts):
            raise InputError("`parts` must contain only `str` and `Picture`. Wrap an image array in `Picture`.")

    @property
    def pictures(self) -> list[Picture]:
        """The images in `parts`, in order."""
        return [part for part in self.parts if isinstance(part, Picture)]


def to_chat_messages(
    turns: Sequence[Turn], escape: Callable[[str], str], build_image_part: Callable[[Picture], ContentPart]
) -> list[Message]:
    """Convert turns to the message format of endpoints and chat templates."""
    messages = []
    for turn in turns:
        content: list[ContentPart] = []
        # Adjacent strings are joined: together they could spell a special token, and servers insert newlines.
        for is_text, group in itertools.groupby(turn.parts or ("",), lambda part: isinstance(part, str)):
            if is_text:
                text = "".join(map(str, group)).encode(errors="replace").decode()
                content.append({"type": "text", "text": escape(text)})
            else:
                content.extend(build_image_part(part) for part in group if isinstance(part, Picture))
        messages.append({"role": turn.role, "content": content})
    return messages
