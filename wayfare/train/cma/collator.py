"""Collates CMA samples into padded batches, and caches their frame features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from wayfare.actions import FORWARD, LEFT, LOOK_DOWN, LOOK_UP, RIGHT, STOP
from wayfare.agents.cma import CmaModel
from wayfare.models.cma.policy import CmaStepInputs
from wayfare.models.cma.preprocessing import FrameFeatures
from wayfare.train.cma.config import CmaConfig
from wayfare.train.cma.dataset import CmaSample
from wayfare.train.distributed import DistributedContext
from wayfare.train.frame_cache import FrameCache
from wayfare.utils.progress import ProgressBar

_RENDER_BATCH_SIZE = 128
# Sizes are padded to multiples of these, because oneDNN and cuDNN compile and cache a kernel for each distinct shape.
_SEQUENCE_ALIGNMENT = 8
_FRAME_COUNT_ALIGNMENT = 128
_MIRRORED_ACTIONS = np.array([STOP, FORWARD, RIGHT, LEFT, LOOK_UP, LOOK_DOWN])


class CmaBatch(NamedTuple):
    """B rows of T steps. Each row is one instruction of one sample."""

    ids: torch.Tensor
    """int64 [B, L]: the instruction's token ids."""
    frame_features: FrameFeatures
    steps: CmaStepInputs
    labels: torch.Tensor
    """int64 [B, T]: the expert's actions."""
    progress: torch.Tensor
    """float32 [B, T]: the targets of the progress loss."""
    weights: torch.Tensor
    """float32 [B, T]: loss weights, 0 for padding and unlabeled steps. Each sample's weights sum to 1."""


class CmaCollator:
    """Builds batches on this rank's device."""

    def __init__(self, config: CmaConfig, model: CmaModel, team: DistributedContext) -> None:
        self._config = config
        self._model = model
        self._team = team
        self._cache = FrameCache[CmaSample, FrameFeatures](config.cache_gb)

    def cache_frames(self, samples: Sequence[CmaSample]) -> None:
        """Render and cache the samples' frames, grouped by scene, until the cache is full."""
        with ProgressBar(
            "Rendering frames", len(samples), self._team.is_main and not self._config.quiet
        ) as progress_bar:
            for sample in sorted(samples, key=lambda sample: sample.record.episode.scene):
                if self._cache.is_full:
                    break
                features = self._render_features(sample)
                self._cache.put(sample, features, sum(tensor.nbytes for tensor in features))
                progress_bar.advance()

    def collate_samples(self, samples: Sequence[CmaSample], rngs: Sequence[np.random.Generator]) -> CmaBatch:
        """Collate samples. Each sample's generator decides whether it is mirrored, and selects its instructions."""
        config = self._config
        feature_chunks = []
        rows = []
        frame_count = 0
        for sample, rng in zip(samples, rngs, strict=True):
            features = self._cache.get(sample) or self._render_features(sample)
            previous_actions = np.append(STOP, sample.record.actions[:-1])
            odometry = sample.compute_odometry()
            labels = sample.labels.clip(min=0)
            is_mirrored = config.mirror and rng.random() < 0.5
            if is_mirrored:
                features = features._replace(frames=features.frames.flip(2))
                previous_actions = _MIRRORED_ACTIONS[previous_actions]
                labels = _MIRRORED_ACTIONS[labels]
                odometry = odometry * (1, -1, -1)
            instruction_indices = rng.permutation(len(sample.instructions))[: config.instructions_per_route]
            weights = sample.compute_loss_weights(config.inflection_weight) / len(instruction_indices)
            frame_indices = frame_count + np.arange(len(sample))
            progress = sample.compute_progress()
            for index in instruction_indices:
                token_ids = np.array(self._model.vocabulary.encode(sample.instructions[index], is_mirrored))
                rows.append((token_ids, frame_indices, previous_actions, odometry, labels, progress, weights))
            feature_chunks.append(features)
            frame_count += len(sample)
        padding_count = -frame_count % _FRAME_COUNT_ALIGNMENT
        feature_chunks.append(
            FrameFeatures(*(tensor.new_zeros(padding_count, *tensor.shape[1:]) for tensor in features))
        )
        ids, *columns = (self._pad_rows(column) for column in zip(*rows, strict=True))
        return CmaBatch(ids, _concatenate_features(feature_chunks), CmaStepInputs(*columns[:3]), *columns[3:])

    def _pad_rows(self, rows: Sequence[np.ndarray]) -> torch.Tensor:
        dtype = np.float32 if rows[0].dtype.kind == "f" else np.int64
        max_length = max(map(len, rows))
        padded = np.zeros((len(rows), max_length + -max_length % _SEQUENCE_ALIGNMENT, *rows[0].shape[1:]), dtype)
        for index, row in enumerate(rows):
            padded[index, : len(row)] = row
        return torch.as_tensor(padded, device=self._team.device)

    def _render_features(self, sample: CmaSample) -> FrameFeatures:
        chunks = []
        device = self._team.device
        for start in range(0, len(sample), _RENDER_BATCH_SIZE):
            steps = slice(start, min(start + _RENDER_BATCH_SIZE, len(sample)))
            frames = sample.footage.frames(sample.record, steps, ("rgb", "depth"), device=device)
            with self._team.autocast():
                chunks.append(self._model.preprocessor(frames["rgb"], frames["depth"], device))
        return _concatenate_features(chunks)


def _concatenate_features(chunks: Sequence[FrameFeatures]) -> FrameFeatures:
    return FrameFeatures(*map(torch.cat, zip(*chunks, strict=True)))
