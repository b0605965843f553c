"""Trajectories on viewpoint graphs, by teacher or student forcing, labeled with the expert's action at each step."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from wayfare.agents.navillm.history import (
    NavigationHistory,
    append_observations,
    get_required_sensors,
    get_view_indices,
)
from wayfare.envs import EnvConfig, GraphEnvironment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.models.navillm.config import NavillmModelConfig
from wayfare.models.navillm.encoders import FeatureWidths
from wayfare.models.navillm.features import ViewSource
from wayfare.models.navillm.network import Navillm
from wayfare.models.navillm.samples import IGNORE_INDEX, NavillmSample
from wayfare.train.inputs import fingerprint_dataset
from wayfare.train.navillm.config import NavillmMixtureEntry
from wayfare.utils.fingerprints import Fingerprint


class GraphSampleSource:
    """Builds samples from the episodes of one task and split."""

    def __init__(
        self, entry: NavillmMixtureEntry, config: EnvConfig, model_config: NavillmModelConfig, slots: int
    ) -> None:
        config = dataclasses.replace(config, task=entry.task, split=entry.split or config.split)
        self._task = build_task(config)
        self._dataset = build_dataset(config, self._task)
        self.digest = self._dataset.digest
        self.texts = [episode.instruction for episode in self._dataset.episodes]
        has_objects = bool(self._dataset.graphs and self._dataset.graphs.object_features)
        self._env = GraphEnvironment(
            self._task, self._dataset, slots, get_required_sensors(model_config, has_objects), config
        )
        view_width = 0 if model_config.scene_encoder else self._env.view_features.width or 0
        self.widths = FeatureWidths(view_width, self._env.object_width)
        """The widths of the precomputed features."""

    def fingerprint_inputs(self, label: str) -> Fingerprint:
        """Hash the episodes, graphs, features and scenes."""
        return fingerprint_dataset(label, self._dataset)

    def iter_view_sources(self, model: Navillm) -> Iterator[tuple[Sequence[ViewSource], Sequence[int]]]:
        """Yield, for each scan, the panoramas to encode and their view indices."""
        if not model.eyes.scene:
            return
        for scan in dict.fromkeys(episode.scan for episode in self._dataset.episodes):
            yield self._env.panoramas(scan), get_view_indices(model.settings)

    def build_samples(
        self, model: Navillm, indices: Sequence[int], rngs: Sequence[np.random.Generator], student_forcing: bool
    ) -> list[NavillmSample]:
        """Roll out the episodes at `indices` until they end."""
        env = self._env
        slots = np.arange(len(indices))
        env.reset(
            slots, [self._dataset.episodes[index] for index in indices], [int(rng.integers(1 << 31)) for rng in rngs]
        )
        histories = [NavigationHistory(self._task, model.settings, model.eyes, rng) for rng in rngs]
        while len(slots):
            active_histories = [histories[slot] for slot in slots]
            append_observations(active_histories, env.observe(slots), model.settings, model.eyes)
            for history, expert_action in zip(active_histories, env.expert(slots).tolist(), strict=True):
                _label_last_step(history, expert_action)
            if student_forcing:
                _sample_actions(model, active_histories)
            actions = np.array([history.actions[history.sample.steps[-1].chosen] for history in active_histories])
            slots = np.setdiff1d(slots, env.step(slots, actions))
        return [history.sample for history in histories]

    def close(self) -> None:
        self._env.close()


def _label_last_step(history: NavigationHistory, expert_action: int) -> None:
    """Set the last step's target and choice to the expert's action. If that is not a candidate, the choice is STOP."""
    step = history.sample.steps[-1]
    is_stop = expert_action in (0, *history.object_actions)
    if is_stop:
        step.target = 0
    elif expert_action in history.actions:
        step.target = history.actions.index(expert_action)
    else:
        step.target = IGNORE_INDEX
    step.chosen = max(step.target, 0)
    history.sample.objects = history.objects if is_stop and len(history.object_actions) > 1 else None
    if history.sample.objects:
        history.sample.objects.target = history.object_actions.index(expert_action)


def _sample_actions(model: Navillm, histories: Sequence[NavigationHistory]) -> None:
    logits = model([history.sample for history in histories], is_acting=True).actions.cpu().numpy()
    for history, action_logits in zip(histories, logits, strict=True):
        # The Gumbel-max trick samples from the softmax of the logits.
        action_count = len(history.actions)
        history.sample.steps[-1].chosen = int(
            (action_logits[:action_count] + history.rng.gumbel(size=action_count)).argmax()
        )
