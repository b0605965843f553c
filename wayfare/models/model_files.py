"""Finds and fingerprints the files of a model that is a directory or a Hugging Face Hub name. Needs no torch."""

import os
from pathlib import Path

from wayfare.errors import InputError
from wayfare.plugins import require_extra
from wayfare.utils.fingerprints import Fingerprint, fingerprint_files

_CONFIG_FILES = ("config.json", "adapter_config.json")
_LOADED_PATTERNS = ("[!.]*", "additional_chat_templates/*", "*tokenizer*/*", "*processor*/*")
"""What transformers reads. Other subdirectories hold optimizer state, earlier checkpoints or evaluation runs."""
_UNREAD_SUFFIXES = frozenset({".md", ".log", ".out", ".err", ".bin", ".pt", ".pth"})
"""Notes, job logs, and pickles, which are never loaded."""


def is_model_enabled(name: str) -> bool:
    """Return whether a setting names a model. "" and "none" turn it off."""
    return name.lower() not in ("", "none")


def expand_model_name(name: str) -> str:
    """Expand a leading `~`. A Hub name has none, and is returned unchanged."""
    return os.path.expanduser(name)  # noqa: PTH111  # Path would also normalize the name.


def get_model_file(name: str, file_name: str) -> Path:
    """Return the path of a file of the model `name`, downloading it if that is a Hub name.

    Raises:
        FileNotFoundError: The model has no such file, or the Hub is unreachable and the file is not cached.
    """
    if Path(name).is_dir():
        path = Path(name, file_name)
        if not path.is_file():
            raise FileNotFoundError(f"{path} does not exist")
        return path
    with require_extra("models"):
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError
    try:
        return Path(hf_hub_download(name, file_name))
    except EntryNotFoundError as error:
        raise FileNotFoundError(f"{name} has no {file_name}: {error}") from None


def fingerprint_model(role: str, name: str) -> Fingerprint:
    """Return the hash of each file that a model directory supplies, or a Hub model's revision.

    Args:
        role: The prefix of the labels, such as "detector".
        name: A directory or a Hub name. A model that is turned off has an empty fingerprint.

    Raises:
        InputError: `name` is neither a directory nor a Hub model that is reachable or cached.
    """
    if not is_model_enabled(name):
        return {}
    directory = Path(name).expanduser()
    if not directory.is_dir():
        return {f"{role} revision": _get_hub_revision(role, name)}
    paths = sorted({path for pattern in _LOADED_PATTERNS for path in directory.glob(pattern)})
    return fingerprint_files(
        {
            f"{role} file {path.relative_to(directory).as_posix()}": path
            for path in paths
            if path.is_file() and path.suffix not in _UNREAD_SUFFIXES
        }
    )


def _get_hub_revision(role: str, name: str) -> str:
    errors = []
    for file_name in _CONFIG_FILES:
        try:
            # The Hub's cache keeps a file in snapshots/COMMIT/.
            return get_model_file(name, file_name).parent.name
        except InputError:
            raise
        except (OSError, ValueError) as error:
            errors.append(error)
    reason = " ".join(str(errors[0]).split())[:300].rstrip(".")
    raise InputError(f"The {role} {name} cannot be loaded: {reason}. Give a directory, or a Hugging Face Hub name.")
