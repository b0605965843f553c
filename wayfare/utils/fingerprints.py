"""Content hashes of the inputs that decide a result: files, directories, and the user's own source code.

A fingerprint maps a label to a hash. Labels appear in error messages and hold no absolute path, so moving an input
does not change its fingerprint. `utils.output_directory.lock_output_directory` stores fingerprints and compares them.
"""

import ast
import contextlib
import functools
import hashlib
import importlib.machinery
import importlib.util
import inspect
import re
import site
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import CodeType, ModuleType

from wayfare.errors import InputError
from wayfare.utils.cache import get_cache_directory, trim_cache
from wayfare.utils.files import compute_digest, write_atomically

type Fingerprint = dict[str, str]

MAX_DIRECTORY_FILES = 200_000
"""The largest number of files in a directory that is hashed."""

_MIN_MEMOIZED_BYTES = 1 << 20
# File systems round timestamps, to 2 s at most, so a file newer than this can change again and keep its timestamps.
_TIMESTAMP_RESOLUTION_NS = 2_000_000_000
_HASH_THREADS = 8
_RUN_FILES = frozenset({"run.json", "records.jsonl"})


def hash_file(path: Path) -> str:
    """Return the first 32 hexadecimal digits of `compute_sha256`."""
    return compute_sha256(path)[:32]


def compute_sha256(path: Path) -> str:
    """Return the SHA-256 of all of a file's bytes, in hexadecimal, in constant memory.

    The hash of a file of 1 MiB or more is memoized in the cache by path, inode, size, mtime and ctime. No program
    can restore a ctime, so every write invalidates the entry.

    Raises:
        InputError: The file cannot be read.
    """
    try:
        status = path.stat()
        if status.st_size < _MIN_MEMOIZED_BYTES or time.time_ns() - status.st_ctime_ns < _TIMESTAMP_RESOLUTION_NS:
            return _hash_content(path)
        key = (str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        entry = get_cache_directory("fingerprints") / compute_digest(ascii(key).encode())
        with contextlib.suppress(OSError):
            if re.fullmatch(rb"[0-9a-f]{64}", memoized := entry.read_bytes()):
                return memoized.decode()
        content_hash = _hash_content(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    with contextlib.suppress(OSError):  # A full cache costs only time.
        _trim_cache_once()
        write_atomically(entry, content_hash.encode())
    return content_hash


@functools.cache
def _trim_cache_once() -> None:
    trim_cache("fingerprints")


def _hash_content(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_path(path: Path, exclude: Iterable[Path] = ()) -> str:
    """Return one hash of a file, or of a directory's file names and contents. See `fingerprint_path`."""
    return hash_file(path) if path.is_file() else hash_fingerprint(fingerprint_path("", path, exclude))


def hash_fingerprint(fingerprint: Mapping[str, str]) -> str:
    """Reduce a fingerprint to one hash, for a cache key."""
    return compute_digest(ascii(sorted(fingerprint.items())).encode())


def fingerprint_path(label: str, path: Path, exclude: Iterable[Path] = ()) -> Fingerprint:
    """Hash a file as `label`, or each file under a directory as `label/relative/path`.

    Symbolic links are followed. Hidden entries, `__pycache__`, the paths in `exclude` and the directories of runs
    within `path` are skipped.

    Raises:
        InputError: `path` cannot be read, or holds more than `MAX_DIRECTORY_FILES` files.
    """
    if not path.is_dir():
        return {label: hash_file(path)}
    files = _list_files(path, {excluded.resolve() for excluded in exclude})
    return fingerprint_files({f"{label}/{file.relative_to(path).as_posix()}": file for file in files})


def fingerprint_files(paths: Mapping[str, Path]) -> Fingerprint:
    """Hash files by label, in parallel."""
    executor = ThreadPoolExecutor(_HASH_THREADS)
    try:
        return dict(zip(paths, executor.map(hash_file, paths.values()), strict=True))
    finally:
        executor.shutdown(cancel_futures=True)


def _list_files(root: Path, skipped_paths: set[Path]) -> list[Path]:
    files: list[Path] = []
    for directory, subdirectories, names in root.walk(follow_symlinks=True):
        resolved = directory.resolve()
        if resolved in skipped_paths or (directory != root and _RUN_FILES.issubset(names)):
            subdirectories.clear()
            continue
        skipped_paths.add(resolved)  # Symbolic links can form a cycle.
        subdirectories[:] = sorted(name for name in subdirectories if name[0] != "." and name != "__pycache__")
        visible = (name for name in sorted(names) if name[0] != "." and resolved / name not in skipped_paths)
        files += (directory / name for name in visible if (directory / name).is_file())
        if len(files) > MAX_DIRECTORY_FILES:
            raise InputError(
                f"{root} holds more than {MAX_DIRECTORY_FILES:,} files, too many to check for changes. "
                "Name the subdirectory or the file that is used."
            )
    return files


def fingerprint_options(label: str, value: object, exclude: Iterable[Path] = ()) -> Fingerprint:
    """Hash each existing file or directory that a string or a Path names, at any depth of dicts, lists and tuples.

    The paths in `exclude`, such as the output directory, are skipped. So are the working directory and its parents,
    which text such as "." or "/" names by accident.
    """
    exclude = [path.resolve() for path in exclude]
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    fingerprint: Fingerprint = {}
    if isinstance(value, Mapping):
        for key, item in value.items():
            fingerprint |= fingerprint_options(f"{label}.{key}", item, exclude)
    elif (path := find_named_path(value)) and not Path.cwd().is_relative_to(path.resolve()):
        fingerprint = fingerprint_path(f"{label} ({path.name})", path, exclude)
    return fingerprint


def find_named_path(value: object) -> Path | None:
    """Return the regular file or the directory that an option's value names, or None if it names neither."""
    if not isinstance(value, str | Path) or not value:
        return None
    with contextlib.suppress(RuntimeError, OSError):  # Text such as "~ 3 m", or too long for a path.
        path = Path(value).expanduser()
        if path.is_file() or path.is_dir():
            return path
    return None


def fingerprint_source(*definitions: object) -> Fingerprint:
    """Hash the source files of classes, functions, instances or modules, and of the user's modules that they import.

    Imports are read from the syntax tree, so those inside functions count before they have run. Wayfare, the
    standard library and installed packages are skipped, except for the package that holds a definition. A definition
    with no file, as in a notebook, is hashed by its bytecode.
    """
    fingerprint: Fingerprint = {}
    for definition in definitions:
        while isinstance(definition, functools.partial):
            definition = definition.func
        if not (inspect.isclass(definition) or inspect.isroutine(definition) or inspect.ismodule(definition)):
            definition = type(definition)
        own_package = _get_module_name(definition).partition(".")[0]
        for part in definition.__mro__ if inspect.isclass(definition) else (definition,):
            module = sys.modules.get(_get_module_name(part))
            if module and _get_module_file(module):
                files = _find_source_files(module, own_package)
                fingerprint |= {f"source of {name}": hash_file(path) for name, path in sorted(files.items())}
            elif code := list(_iter_code(part)):
                fingerprint[f"code of {getattr(part, '__qualname__', '')}"] = compute_digest(*code)
    return fingerprint


def fingerprint_modules(names: list[str], search_path: list[str]) -> Fingerprint:
    """Like `fingerprint_source`, for modules of another interpreter, whose `sys.path` is `search_path`.

    The package of the first name is hashed even if it is installed.
    """
    pending = [module for name in names for module in _locate_modules(name, search_path)]
    files = _follow_imports(pending, names[0].partition(".")[0], search_path)
    return {f"source of {name}": hash_file(path) for name, path in sorted(files.items())}


def _get_module_name(definition: object) -> str:
    return definition.__name__ if inspect.ismodule(definition) else getattr(definition, "__module__", None) or ""


def _get_module_file(module: ModuleType) -> Path | None:
    name = vars(module).get("__file__")
    return Path(name) if name and Path(name).is_file() else None


@functools.cache
def _get_library_directories() -> list[Path]:
    directories = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    return [Path(name).resolve() for name in (*directories, *site.getsitepackages(), site.getusersitepackages())]


def _is_user_module(name: str, path: Path, own_package: str) -> bool:
    package = name.partition(".")[0]
    if package == "wayfare":
        return False
    if package == own_package and package not in sys.stdlib_module_names:
        return True
    path = path.resolve()
    return "site-packages" not in path.parts and not any(map(path.is_relative_to, _get_library_directories()))


def _find_source_files(root: ModuleType, own_package: str) -> dict[str, Path]:
    """Return the files of `root` and of the user's modules that it imports, directly or not, by module name."""
    root_file = _get_module_file(root)
    if not (root_file and _is_user_module(root.__name__, root_file, own_package)):
        return {}
    pending = [(root.__name__, root_file), *_locate_modules(root.__name__)]
    # A module that importlib loaded from a path or a computed name appears in no import statement.
    for value in list(vars(root).values()):
        if inspect.ismodule(value) and not value.__name__.startswith(f"{root.__name__}."):
            pending += [(value.__name__, path)] if (path := _get_module_file(value)) else []
    return _follow_imports(pending, own_package)


def _follow_imports(
    pending: list[tuple[str, Path]], own_package: str, roots: list[str] | None = None
) -> dict[str, Path]:
    files: dict[str, Path] = {}
    visited_names: set[str] = set()
    while pending:
        name, path = pending.pop()
        if name in files or not _is_user_module(name, path, own_package):
            continue
        files[name] = path
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        for imported in set(_iter_imports(path, package)) - visited_names:
            visited_names.add(imported)
            pending += _locate_modules(imported, roots)
    return files


def _iter_imports(path: Path, package: str) -> Iterator[str]:
    """Yield the absolute name of everything that a source file imports. Some are attributes, not modules."""
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # A compiled extension, or a module that is never imported.
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                with contextlib.suppress(ImportError):
                    parent = importlib.util.resolve_name("." * level + (module or ""), package)
                    yield from (f"{parent}.{alias.name}" for alias in aliases)
            case ast.Call(
                func=ast.Attribute(attr="import_module") | ast.Name(id="import_module" | "__import__"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                with contextlib.suppress(ImportError):
                    yield importlib.util.resolve_name(name, package)


def _locate_modules(dotted_name: str, roots: list[str] | None = None) -> Iterator[tuple[str, Path]]:
    """Yield the name and file of a module and of each of its parent packages, without importing any.

    `roots` are the directories to search. By default this interpreter's import system is used.
    """
    name = ""
    search_path = roots or []
    for part in dotted_name.split("."):
        is_top_level = not name
        name = part if is_top_level else f"{name}.{part}"
        if roots is None and isinstance(module := sys.modules.get(name), ModuleType):
            path = _get_module_file(module)
            search_path = list(vars(module).get("__path__", ()))
        else:
            finder = importlib.machinery.PathFinder
            spec = (
                importlib.util.find_spec(part)
                if is_top_level and roots is None
                else finder.find_spec(part, search_path)
            )
            if spec is None:
                return
            path = Path(spec.origin) if spec.origin and Path(spec.origin).is_file() else None
            locations = spec.submodule_search_locations or ()
            # A namespace package's locations are computed from its parent in sys.modules, where it may be absent.
            is_resolved = path or (is_top_level and roots is None)
            search_path = list(locations) if is_resolved else [f"{entry}/{part}" for entry in search_path]
        if path:
            yield name, path


def _iter_code(definition: object) -> Iterator[bytes]:
    """Yield the bytecode, names and constants of a function, or of a class's methods and attributes."""
    if inspect.isclass(definition):
        for name, member in vars(definition).items():
            if inspect.isroutine(member) or not name.startswith(("__", "_abc")):
                yield from _iter_code(getattr(member, "__func__", member))
    elif inspect.isfunction(definition):
        yield from _iter_code((definition.__code__, definition.__defaults__))
    elif isinstance(definition, CodeType):
        yield definition.co_code
        yield from _iter_code((definition.co_names, definition.co_consts))
    elif isinstance(definition, tuple):
        for item in definition:
            yield from _iter_code(item)
    elif isinstance(definition, str | bytes | int | float):
        yield ascii(definition).encode()
