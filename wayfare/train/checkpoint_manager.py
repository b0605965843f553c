"""Saves checkpoints atomically, so that a crash or a full disk corrupts none, and resumes from them."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import orjson
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch.distributed.tensor import DTensor, distribute_tensor

from wayfare.checkpoints import (
    CHECKPOINT_MANIFEST_FILE,
    CHECKPOINTS_DIRECTORY,
    Checkpoint,
    CheckpointManifest,
    get_checkpoint_directory,
    list_checkpoints,
)
from wayfare.errors import InputError, WayfareError
from wayfare.train.base import Trainer
from wayfare.train.best_checkpoint import VALIDATION_FILE, BestCheckpoint, BestValidation
from wayfare.train.step import TrainStep, gather_full_tensor
from wayfare.utils.files import compute_digest
from wayfare.utils.output_directory import write_json

_RESUME_STATE_DIRECTORY = "training"
"""The subdirectory of a checkpoint that is needed only to resume training."""
_MOMENT_NAMES = {"AdamW": ("exp_avg", "exp_avg_sq"), "Muon": ("momentum_buffer",)}


class CheckpointManager:
    """Manages the checkpoints of one training directory. Every rank calls each method, and rank 0 writes."""

    def __init__(self, trainer: Trainer, train_step: TrainStep) -> None:
        self._trainer = trainer
        self._train_step = train_step
        self._team = trainer.team
        self._output_directory = Path(trainer.config.out)
        self._scratch_directory = self._output_directory / CHECKPOINTS_DIRECTORY / ".scratch"
        self.latest_checkpoint = self._team.run_on_main(
            lambda: Checkpoint.find(self._output_directory) if list_checkpoints(self._output_directory) else None
        )
        self.best_checkpoint = BestCheckpoint(trainer.config) if self._team.is_main else None
        self._clear_scratch_directory()

    def save(self, step: int) -> None:
        """Save the state after `step` steps, then delete all but the latest `keep_latest_k` checkpoints."""
        trainer = self._trainer
        team = self._team
        temp_directory = self._scratch_directory / "draft"
        with self._use_scratch_directory():
            if team.is_main:
                (temp_directory / _RESUME_STATE_DIRECTORY).mkdir(parents=True)
            self._export_model(temp_directory, step)
            self._write_tensors(temp_directory, "weights", self._get_weights())
            for states, moment, parameters in self._iter_moments():
                self._write_tensors(
                    temp_directory, moment, {name: states[tensor][moment] for name, tensor in parameters.items()}
                )
            for rank, state in enumerate(
                team.all_gather({name: tensor.cpu() for name, tensor in trainer.state().items()})
            ):
                if state:
                    self._write_tensors(temp_directory, f"process_{rank}", state)
            if team.is_main:
                self._commit_checkpoint(temp_directory, step)
        self.latest_checkpoint = team.run_on_main(lambda: Checkpoint.find(self._output_directory))

    def save_if_best(self, step: int, scores: Mapping[str, float]) -> None:
        """Save the model as the best checkpoint if its validation `scores` are the best so far."""
        validation = self._team.run_on_main(lambda: self._select_validation(step, scores))
        if isinstance(validation, InputError):
            raise validation
        if validation is None:
            return
        temp_directory = self._scratch_directory / "draft"
        with self._use_scratch_directory():
            if self.best_checkpoint:
                temp_directory.mkdir(parents=True)
            self._export_model(temp_directory, step)
            if self.best_checkpoint:
                write_json(temp_directory / VALIDATION_FILE, validation)
                _sync_directory(temp_directory)
                self.best_checkpoint.replace_directory(temp_directory, validation)

    def _select_validation(self, step: int, scores: Mapping[str, float]) -> BestValidation | InputError | None:
        assert self.best_checkpoint is not None
        try:
            return self.best_checkpoint.select_validation(step, scores)
        except InputError as error:
            return error  # It is sent to every rank, so that all of them save a checkpoint and stop together.

    def _export_model(self, directory: Path, step: int) -> None:
        with self._team.use_inference_mode():
            if self._team.is_main:
                self._trainer.export(directory)
        if self._team.is_main:
            write_json(directory / CHECKPOINT_MANIFEST_FILE, _build_manifest(directory, self._trainer, step))

    def load_weights(self) -> None:
        """Load the model's weights and the optimizer state from the latest checkpoint."""
        weights = self._get_weights()
        stored = self._read_tensors("weights", weights)
        with torch.no_grad():
            for name, tensor in weights.items():
                tensor.copy_(stored[name])
        for states, moment, parameters in self._iter_moments():
            stored = self._read_tensors(moment, parameters)
            for name, tensor in parameters.items():
                states[tensor] |= {
                    moment: stored[name],
                    "step": torch.tensor(float(self._resumed_checkpoint.step), device=tensor.device),
                }

    def load_state(self) -> None:
        """Load this rank's `Trainer.state` from the latest checkpoint."""
        saved_world_size = len(list((self._resumed_checkpoint.folder / _RESUME_STATE_DIRECTORY).glob("process_*")))
        if not saved_world_size:
            return
        if saved_world_size != self._team.world_size:
            raise InputError(
                f"{self._resumed_checkpoint.folder} holds the state of {saved_world_size} processes, "
                f"but the world size is {self._team.world_size}. Resume with {saved_world_size} processes."
            )
        self._trainer.restore(self._read_tensors(f"process_{self._team.rank}", {}))

    @property
    def _resumed_checkpoint(self) -> Checkpoint:
        assert self.latest_checkpoint is not None
        return self.latest_checkpoint

    def _get_weights(self) -> dict[str, torch.Tensor]:
        return self._train_step.parameters | dict(self._trainer.model.named_buffers())

    def _iter_moments(
        self,
    ) -> Iterator[tuple[dict[torch.Tensor, dict[str, torch.Tensor]], str, dict[str, torch.Tensor]]]:
        """Yield, for each moment of each optimizer: the optimizer's state, the moment's name and the parameters."""
        for optimizer in self._train_step.optimizers:
            optimized_parameters = {parameter for group in optimizer.param_groups for parameter in group["params"]}
            for moment in _MOMENT_NAMES[type(optimizer).__name__]:
                yield (
                    optimizer.state,
                    moment,
                    {
                        name: parameter
                        for name, parameter in self._train_step.parameters.items()
                        if parameter in optimized_parameters
                    },
                )

    @contextlib.contextmanager
    def _use_scratch_directory(self) -> Iterator[None]:
        """Clear the scratch directory on entry and on exit, and translate write errors."""
        self._clear_scratch_directory()
        try:
            yield
        except (OSError, SafetensorError) as error:
            raise WayfareError(
                f"A checkpoint could not be written in {self._output_directory}: {error}. "
                "Earlier checkpoints are intact. Free disk space, and repeat the command."
            ) from None
        finally:
            self._clear_scratch_directory()

    def _clear_scratch_directory(self) -> None:
        if self._team.is_main:
            shutil.rmtree(self._scratch_directory, ignore_errors=True)

    def _write_tensors(self, temp_directory: Path, name: str, tensors: dict[str, torch.Tensor]) -> None:
        gathered = ((key, gather_full_tensor(tensor.detach())) for key, tensor in tensors.items())
        copies = {key: tensor.to("cpu", copy=True).contiguous() for key, tensor in gathered if self._team.is_main}
        if self._team.is_main:
            save_file(copies, temp_directory / _RESUME_STATE_DIRECTORY / f"{name}.safetensors")

    def _read_tensors(self, name: str, templates: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Read a safetensors file, which must match `templates` in keys and shapes. Copy their layouts."""
        path = self._resumed_checkpoint.folder / _RESUME_STATE_DIRECTORY / f"{name}.safetensors"
        hint = f"Restore it, or delete {self._resumed_checkpoint.folder} to resume from the checkpoint before."
        try:
            stored = load_file(path)
        except (OSError, SafetensorError) as error:
            raise InputError(f"{path} cannot be read: {error}. {hint}") from None
        for key, template in templates.items():
            if key not in stored or stored[key].shape != template.shape:
                raise InputError(f"{path} has no `{key}` of shape {list(template.shape)}. {hint}")
            stored[key] = _copy_with_layout(stored[key], template)
        return stored

    def _commit_checkpoint(self, temp_directory: Path, step: int) -> None:
        _sync_directory(temp_directory)
        temp_directory.rename(get_checkpoint_directory(self._output_directory, step))
        for old_checkpoint in list_checkpoints(self._output_directory)[: -self._trainer.config.keep_latest_k]:
            old_checkpoint.rename(self._scratch_directory / old_checkpoint.name)


def _sync_directory(directory: Path) -> None:
    """Call fsync before a rename: NFS may report ENOSPC only here, and a power loss must not leave empty files."""
    for path in (*directory.rglob("*"), directory):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _copy_with_layout(value: torch.Tensor, template: torch.Tensor) -> torch.Tensor:
    """Return a copy with another tensor's device, strides and sharding. The fused optimizer relies on all three."""
    if isinstance(template, DTensor):
        return distribute_tensor(value, template.device_mesh, template.placements)
    return torch.empty_like(template).copy_(value)


def _build_manifest(directory: Path, trainer: Trainer, step: int) -> CheckpointManifest:
    """Hash and list the files in `directory`, which holds only the result of `Trainer.export`."""
    parts = []
    sizes = {}
    for path in sorted(entry for entry in directory.rglob("*") if entry.is_file()):
        name = path.relative_to(directory).as_posix()
        sizes[name] = path.stat().st_size
        with path.open("rb") as file:
            parts += [name.encode(), hashlib.file_digest(file, "sha256").digest()]
    settings = orjson.loads(orjson.dumps(trainer.settings(), str))
    return CheckpointManifest(
        agent=trainer.agent, step=step, settings=settings, digest=compute_digest(*parts), files=sizes
    )
