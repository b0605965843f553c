"""Imports user-defined objects and optional dependencies."""

import contextlib
import hashlib
import importlib
import importlib.metadata
import importlib.util
import shlex
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from wayfare.errors import InputError

_PACKAGE = Path(__file__).parent
_IS_CLONE = not (_PACKAGE / "configs").is_dir()  # Building a wheel copies the recipes into the package.
RECIPES = (_PACKAGE.parent if _IS_CLONE else _PACKAGE) / "configs"
"""The directory of the bundled recipes."""


def import_object(reference: str, kind: str, built_in: Iterable[str]) -> Any:
    """Import `module:name`, looking in the working directory too, or `path/to/file.py:name`.

    `kind` and the `built_in` names are for error messages.
    """
    location, _, name = reference.rpartition(":")
    if not (location.strip(".") and name):
        raise InputError(f"There is no {kind} {reference!r}. Use {', '.join(built_in)}, or your own as module:Name.")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    path = Path(location.rstrip("/").removesuffix(".py") + ".py").expanduser()
    if "/" in location or (location.endswith(".py") and path.is_file()):
        module = _import_file(path if path.is_file() else path.with_suffix("") / "__init__.py", location)
    else:
        module = _import_module(location.removesuffix(".py").lstrip("."))
    if not hasattr(module, name):
        raise InputError(f"{module.__file__} has no {name!r}. Check the name after the colon.")
    return getattr(module, name)


def _import_module(module_name: str) -> ModuleType:
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # The module exists, and one of its own imports failed.
        raise InputError(
            f"There is no module {module_name!r}. Give the path of its file, or put its directory on PYTHONPATH."
        ) from None


def _import_file(path: Path, location: str) -> ModuleType:
    """Import exactly this file, within its package if it has one, so that it can import its siblings."""
    if not path.is_file():
        raise InputError(f"There is no module at {location}. Check the path before the colon.")
    path = path.parent.resolve() / path.name
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    for base in (Path.cwd(), root):
        if path.is_relative_to(base):
            module_name = ".".join(path.relative_to(base).with_suffix("").parts).removesuffix(".__init__")
            if _find_module_file(module_name) == path.resolve():
                return importlib.import_module(module_name)
    # Its name is another module's, such as `random`, or is not importable.
    module_name = f"{path.stem.replace('.', '_')}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    if module_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(module_name, path)
        assert spec and spec.loader
        sys.modules[module_name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[module_name])
        except BaseException:
            del sys.modules[module_name]
            raise
    return sys.modules[module_name]


def _find_module_file(module_name: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(module_name)
    except (ImportError, ValueError):
        return None
    return Path(spec.origin).resolve() if spec and spec.origin else None


def format_install_command(extra: str) -> str:
    """Return a shell command that adds an extra to this Python, from any folder.

    Wayfare is not on PyPI, so the command never asks for it by name.
    """
    # uv's environments have no pip.
    has_pip = importlib.util.find_spec("pip")
    tool = [sys.executable, "-m", "pip", "install"] if has_pip else ["uv", "pip", "install", "--python", sys.executable]
    if _IS_CLONE:
        return shlex.join([*tool, "-e", f"{_PACKAGE.parent}[{extra}]"])
    requirements = (requirement.partition(";") for requirement in importlib.metadata.requires("wayfare") or ())
    return shlex.join([*tool, *(library for library, _, marker in requirements if f'extra == "{extra}"' in marker)])


@contextlib.contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a ModuleNotFoundError in the block to an InputError that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}, from Wayfare's extra `{extra}`. Run `{format_install_command(extra)}`."
        ) from None
