"""Locks a training directory, and checks that its `training.json` matches the run that resumes it."""

import contextlib
import functools
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path

import wayfare
from wayfare.checkpoints import CHECKPOINTS_DIRECTORY, Checkpoint, list_checkpoints
from wayfare.errors import InputError
from wayfare.train.algorithms.dagger import ROUNDS_DIRECTORY
from wayfare.train.base import Trainer
from wayfare.train.inputs import fingerprint_config, list_input_paths
from wayfare.train.metrics_logger import HISTORY_FILE, TENSORBOARD_DIRECTORY, TRAINING_MANIFEST_FILE, migrate_history
from wayfare.train.recipes import parse_config
from wayfare.train.wandb_logger import WANDB_RUN_ID_FILE
from wayfare.utils.files import read_json
from wayfare.utils.fingerprints import fingerprint_source
from wayfare.utils.output_directory import lock_output_directory, read_input_versions, write_json
from wayfare.utils.renamed_keys import migrate_keys
from wayfare.utils.versioning import Migrations, Payload, get_current_version, migrate_payload

VALIDATION_PENDING_FILE = ".validation_pending"
"""A file that holds the step of a checkpoint whose validation has not finished."""


@contextlib.contextmanager
def lock_training_directory(trainer: Trainer) -> Iterator[None]:
    """Be the only writer of `trainer.config.out`, and upgrade it to the current format. Main process only.

    Raises:
        InputError: If the directory is locked, or was begun with other settings or inputs.
    """
    config = trainer.config
    manifest_path = config.out / TRAINING_MANIFEST_FILE
    migrations: Migrations = {1: functools.partial(_migrate_version_1, trainer)}
    version = get_current_version(migrations)
    settings = config.get_identity() | {"precision": trainer.team.precision}
    request = {"version": version, "settings": settings} | trainer.identity()

    def migrate(stored: Payload) -> Payload:
        stored = migrate_payload(stored, migrations, manifest_path)
        # A setting that was added after the directory was begun had its default value.
        with contextlib.suppress(InputError):
            stored["settings"] = parse_config(stored.get("settings"), type(config)).get_identity()
        return stored

    fingerprint = {"Wayfare's version": wayfare.__version__} | fingerprint_source(trainer)
    fingerprint |= fingerprint_config(config) | trainer.fingerprint_inputs()
    earlier_versions = [] if config.overwrite else read_input_versions(config.out)
    with lock_output_directory(
        manifest_path,
        request,
        "training run",
        fingerprint=fingerprint,
        count_completed=lambda: _count_saved_steps(config.out),
        allow_changes=config.allow_changes,
        overwrite=config.overwrite,
        outputs=(
            CHECKPOINTS_DIRECTORY,
            HISTORY_FILE,
            TENSORBOARD_DIRECTORY,
            WANDB_RUN_ID_FILE,
            ROUNDS_DIRECTORY,
            VALIDATION_PENDING_FILE,
        ),
        inputs=list_input_paths(config),
        migrate=migrate,
    ) as stored:
        # With no checkpoint, changed inputs are accepted. DAgger rounds that the earlier ones produced are then stale.
        if earlier_versions != read_input_versions(config.out) and not list_checkpoints(config.out):
            shutil.rmtree(config.out / ROUNDS_DIRECTORY, ignore_errors=True)
        if read_json(manifest_path, dict[str, object])["version"] != version:
            # The history is migrated first, because the manifest's version says whether it needs to be.
            migrate_history(config.out)
            write_json(manifest_path, stored)
        yield


def count_steps_by_input_version(directory: Path) -> list[int]:
    """Return how many of the saved steps were trained with each version of the inputs, oldest first."""
    starts = [version.start for version in read_input_versions(directory)]
    counts = [end - start for start, end in itertools.pairwise([*starts, _count_saved_steps(directory)])]
    return [count for count in counts if count > 0]


def _count_saved_steps(directory: Path) -> int:
    return Checkpoint.find(directory).step if list_checkpoints(directory) else 0


def _migrate_version_1(trainer: Trainer, stored: Payload) -> Payload:
    if isinstance(stored.get("settings"), dict):
        trainer.migrate_settings(migrate_keys(stored["settings"], type(trainer.config)))
    return stored
