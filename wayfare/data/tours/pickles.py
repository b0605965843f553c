"""Reads pickles of plain data and numeric arrays, without running any code that they name, including NumPy's."""

import io
import pickle
import re
from pathlib import Path

import numpy as np

from wayfare.errors import InputError
from wayfare.utils.files import read_bytes

_DICT_TYPES = ("builtins.dict", "__builtin__.dict", "collections.OrderedDict", "collections.defaultdict")


class _DtypeStub:
    """Replaces a dtype of numbers."""

    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[fiub][1248]", code):
            raise pickle.UnpicklingError(f"it holds an array of {code!r:.20}, not of numbers")
        self.code = code

    def __setstate__(self, state: tuple) -> None:
        self.code = (">" if state[1] == ">" else "<") + self.code


class _ArrayStub(list):
    """Replaces an array, as the flat list of its values."""

    def __setstate__(self, state: tuple) -> None:
        self[:] = _decode_values(state[4], state[2])


def _decode_values(content: bytes, dtype: _DtypeStub, *_: object) -> list:
    return np.frombuffer(content, dtype.code).tolist()


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        # Created for each lookup, because a pickle can set attributes on any object that it receives.
        stubs = {
            "numpy.dtype": lambda *arguments: _DtypeStub(*arguments),
            "numpy.ndarray": lambda: None,
            "numpy.core.multiarray._reconstruct": lambda *_: _ArrayStub(),
            "numpy.core.multiarray.scalar": lambda dtype, content: _decode_values(content, dtype)[0],
            "numpy.core.numeric._frombuffer": lambda *arguments: _decode_values(*arguments),
            "_codecs.encode": lambda text, _: text.encode("latin-1"),
            **dict.fromkeys(_DICT_TYPES, lambda *_: {}),
        }
        if stub := stubs.get(f"{module.replace('numpy._core', 'numpy.core')}.{name}"):
            return stub
        raise pickle.UnpicklingError(f"it asks for {f'{module}.{name}'!r:.80}, and only plain data is read")


def read_plain_pickle(path: Path) -> object:
    """Return a pickle's dicts, lists, text and numbers. An array becomes a flat list."""
    content = read_bytes(path)
    try:
        return _RestrictedUnpickler(io.BytesIO(content)).load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(f"{path} cannot be read: {error}. Download it again.") from None
