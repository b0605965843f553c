"""Locates checkpoints and reads their manifests. Trainers write them, and agents and the speaker load them."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from wayfare.errors import InputError
from wayfare.utils.files import compute_digest
from wayfare.utils.fingerprints import compute_sha256
from wayfare.utils.versioning import Payload, read_versioned

CHECKPOINT_VERSION = 1
CHECKPOINT_MANIFEST_FILE = "checkpoint.json"
CHECKPOINTS_DIRECTORY = "checkpoints"
RESUME_STATE = "training"
"""The subdirectory of a checkpoint that only resuming its training reads."""


@dataclass(frozen=True, kw_only=True)
class CheckpointManifest:
    """The content of `checkpoint.json`."""

    version: int = CHECKPOINT_VERSION
    agent: str
    """The name of the agent that loads it, or "speaker"."""
    step: int
    settings: Payload
    """The fields of `EnvConfig` that it was trained with, such as `task` and `resolution`."""
    digest: str
    """A hash of the model's files."""
    files: dict[str, int] = field(default_factory=dict)
    """Their sizes in bytes, by their paths within the checkpoint."""


@dataclass(frozen=True, kw_only=True)
class Checkpoint(CheckpointManifest):
    """A complete checkpoint on disk. The model's files are at the top level of its directory."""

    folder: Path

    @classmethod
    def find(cls, path: str | Path) -> "Checkpoint":
        """Read a checkpoint directory, or the latest checkpoint of a training directory.

        Raises:
            InputError: There is no checkpoint, its manifest is invalid, or a file is missing or has the wrong size.
        """
        directory = Path(path).expanduser()
        directory = (list_checkpoints(directory) or [directory])[-1]
        if not (directory / CHECKPOINT_MANIFEST_FILE).is_file():
            raise InputError(f"{directory} holds no checkpoint. Pass a checkpoint or a training output directory.")
        manifest = read_versioned(directory / CHECKPOINT_MANIFEST_FILE, CheckpointManifest)
        # Some files are optional to their readers, so a model that had lost one would run as a different model.
        for name, size in manifest.files.items():
            if not (directory / name).is_file() or (directory / name).stat().st_size != size:
                raise InputError(
                    f"{directory / name} is missing, or is not the {size:,} bytes that were saved. Restore it."
                )
        return cls(folder=directory, **vars(manifest))

    def compute_digest(self) -> str:
        """Hash the model's files as they are now. This equals `digest` unless one has changed since it was saved."""
        parts = []
        for name in sorted(self.files, key=Path):
            parts += [name.encode(), bytes.fromhex(compute_sha256(self.folder / name))]
        return compute_digest(*parts) if parts else self.digest


def get_checkpoint_directory(training_directory: Path, step: int) -> Path:
    """Return the directory of the checkpoint that is saved after `step` steps."""
    return training_directory / CHECKPOINTS_DIRECTORY / f"step_{step:08d}"


def list_checkpoints(training_directory: Path) -> list[Path]:
    """Return a training directory's checkpoints, oldest first. Incomplete ones have other names, and are skipped."""
    return sorted(
        path
        for path in (training_directory / CHECKPOINTS_DIRECTORY).glob("step_*")
        if re.fullmatch(r"step_\d{8}", path.name)
    )
