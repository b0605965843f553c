"""A Gymnasium space for text in any script, which also works in `AsyncVectorEnv`'s shared memory."""

from collections.abc import Sequence
from typing import Any

from gymnasium import spaces
from gymnasium.vector.utils import create_shared_memory, read_from_shared_memory, write_to_shared_memory

type _SharedBytes = Any
"""A `multiprocessing.Array` of chars, whose slices are bytes."""

MAX_TEXT_LENGTH = 100_000
"""Characters that fit in shared memory."""
_SLOT_BYTES = 4 + 4 * MAX_TEXT_LENGTH


class UnicodeText(spaces.Text):
    """Accepts any string. Gymnasium's `Text` requires an explicit character set."""

    def __init__(self) -> None:
        super().__init__(MAX_TEXT_LENGTH, min_length=0)

    def contains(self, x: object) -> bool:
        return isinstance(x, str)

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        return super().sample(mask or (None if probability else (16, None)), probability)

    @property
    def is_np_flattenable(self) -> bool:
        return False


class _SharedTexts(Sequence[str]):
    """Decodes on access, since `AsyncVectorEnv` reads its memory once and then copies that view at every step."""

    def __init__(self, memory: _SharedBytes) -> None:
        self._memory = memory

    def __len__(self) -> int:
        return len(self._memory) // _SLOT_BYTES

    def __getitem__(self, index: int) -> str:  # type: ignore[override]
        start = range(len(self))[index] * _SLOT_BYTES + 4
        return self._memory[start : start + int.from_bytes(self._memory[start - 4 : start])].decode(errors="replace")

    def __deepcopy__(self, _: object) -> tuple[str, ...]:
        return tuple(self)


def _read_texts(space: UnicodeText, memory: _SharedBytes, n: int = 1) -> Any:
    return _SharedTexts(memory)


def _write_text(space: UnicodeText, index: int, text: str, memory: _SharedBytes) -> None:
    content = text[:MAX_TEXT_LENGTH].encode(errors="replace")
    memory[index * _SLOT_BYTES : index * _SLOT_BYTES + 4 + len(content)] = len(content).to_bytes(4) + content


# As with Gymnasium's other spaces that are not arrays, flattening is the identity.
spaces.flatten_space.register(UnicodeText, lambda space: space)
spaces.flatten.register(UnicodeText, lambda space, text: text)
spaces.unflatten.register(UnicodeText, lambda space, text: text)
create_shared_memory.register(UnicodeText, lambda space, n, ctx: ctx.Array("c", n * _SLOT_BYTES, lock=False))
read_from_shared_memory.register(UnicodeText, _read_texts)
write_to_shared_memory.register(UnicodeText, _write_text)
