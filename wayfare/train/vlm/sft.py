"""Supervised fine-tuning: the next-token loss on the assistant's turns, over a mixture of demonstrations."""

import contextlib
import random
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from wayfare.actions import PARAMETRIZED_MOVES
from wayfare.data.demonstrations import Trajectory, build_trajectories, read_demonstrations
from wayfare.data.demonstrations.trajectories import RenderedTrajectory
from wayfare.data.footage import MAX_OPEN_SCENES
from wayfare.envs.builders import build_dataset
from wayfare.errors import InputError
from wayfare.models.vlm.tokenization import TrainingExample
from wayfare.runs import RolloutConfig
from wayfare.tasks import Record
from wayfare.train.algorithms.dagger import DaggerCollector, DaggerSource
from wayfare.train.distributed import DistributedContext
from wayfare.train.inputs import fingerprint_dataset, fingerprint_demonstrations
from wayfare.train.loss import Loss
from wayfare.train.samplers import SampleOrder
from wayfare.train.vlm.base import VlmTrainer
from wayfare.train.vlm.config import VlmMixtureEntry, VlmSftConfig
from wayfare.train.vlm.dagger import DaggerVlmAgent, ExpertRelabeler, get_decision_steps
from wayfare.train.vlm.dataset import ChatDataset, VlmSample, select_decision_steps, split_into_samples
from wayfare.utils.files import compute_digest
from wayfare.utils.fingerprints import Fingerprint
from wayfare.utils.progress import ProgressBar
from wayfare.utils.versioning import Payload


class VlmSftTrainer(VlmTrainer[VlmSftConfig, list[TrainingExample]]):
    """Each DAgger round is appended to the mixture, with weight `dagger_weight`."""

    Config = VlmSftConfig

    def __init__(self, config: VlmSftConfig, team: DistributedContext) -> None:
        super().__init__(config, team)
        if not config.mix:
            raise InputError("`mix` is empty. It must list at least one output directory of `wayfare collect`.")
        if config.dagger.rounds and self.prompter.has_dialog:
            raise InputError(
                "DAgger's expert asks no questions. Set `prompt.dialog` to false, or `dagger.rounds` to 0."
            )
        self._exit_stack = contextlib.ExitStack()
        self._dataset = ChatDataset(self.agent_config, config.samples, str(team.device), config.cache_gb)
        self._samples: list[VlmSample] = []
        self._demonstrations: list[Trajectory] = []
        self._trajectories_by_label: dict[str, list[Trajectory]] = {}
        for index, entry in enumerate(config.mix):
            trajectories = self._read_trajectories(entry)
            self._trajectories_by_label[f"mix.{index}"] = trajectories
            self._demonstrations += trajectories
            self._add_samples(self._build_samples(trajectories), entry.weight)
        self._held_out_samples = self._load_held_out_samples(config.held_out) if config.held_out else []
        self._dagger_sources = []
        if config.dagger.rounds:
            rollout_config = RolloutConfig.from_env_config(
                config.env, device=str(team.device), slots=config.slots, quiet=True
            )
            self._dagger_sources = [DaggerSource(rollout_config, build_dataset(rollout_config, self.task))]
        self._dagger = DaggerCollector[DaggerVlmAgent](config.dagger, config, team, self._dagger_sources)
        self.open_model(self._dataset.iter_tokenizer_texts(self._demonstrations))

    def _read_trajectories(self, entry: VlmMixtureEntry) -> list[Trajectory]:
        trajectories = read_demonstrations(entry.path, self.task, entry.data)
        for trajectory in trajectories:
            if not trajectory.instruction or any(move in trajectory.actions for move in PARAMETRIZED_MOVES):
                raise InputError(
                    f"{entry.path}: episode {trajectory.key} has no instruction, or has waypoint actions, "
                    "velocities or teleports. "
                    "Collect a task that has instructions, without --waypoints, --velocity or --teleport."
                )
            self._dataset.get_prompter(trajectory.task)
        return trajectories

    def _load_held_out_samples(self, path: Path) -> list[VlmSample]:
        trajectories = self._read_trajectories(VlmMixtureEntry(path=path))
        self._trajectories_by_label["held_out"] = trajectories
        samples = self._build_samples(trajectories)
        indices = random.Random(0).sample(range(len(samples)), min(self.config.held_out_samples, len(samples)))
        return [samples[index] for index in sorted(indices)]

    def _build_samples(self, trajectories: Sequence[Trajectory]) -> list[VlmSample]:
        config = self.config.samples
        return [
            sample
            for trajectory in trajectories
            for sample in split_into_samples(
                trajectory, select_decision_steps(trajectory, config, self.agent_config), config.decisions
            )
        ]

    def _add_samples(self, samples: list[VlmSample], weight: float) -> list[VlmSample]:
        """Add floor(weight) copies of `samples` and a random subset for the remainder. Return what was added."""
        config = self.config
        repeat_count, remainder = divmod(max(round(weight * len(samples)), 1), len(samples))
        added_samples = samples * repeat_count + random.Random(config.seed).sample(samples, remainder)
        self._samples += added_samples
        scans = [sample.trajectory.scan for sample in self._samples]
        self._sampler = SampleOrder(scans, config.seed, config.scenes_per_batch)
        return added_samples

    def identity(self) -> Payload:
        return super().identity() | {
            "demonstrations": compute_digest(*map(_serialize_demonstration, self._demonstrations)),
            "datasets": [source.dataset.digest for source in self._dagger_sources],
        }

    def fingerprint_inputs(self) -> Fingerprint:
        fingerprint = super().fingerprint_inputs()
        for label, trajectories in self._trajectories_by_label.items():
            fingerprint |= fingerprint_demonstrations(label, trajectories)
        for source in self._dagger_sources:
            fingerprint |= fingerprint_dataset("DAgger", source.dataset)
        return fingerprint

    def start(self) -> None:
        for source in self._dagger_sources:
            self._relabeler = ExpertRelabeler(source, self.config.samples.decisions)
            self._exit_stack.callback(self._relabeler.close)
        self._preload_samples(self._samples)

    def _preload_samples(self, samples: Sequence[VlmSample]) -> None:
        """Fill the frame cache grouped by scene, which is three times as fast as in training order."""
        cache = self._dataset.frame_cache
        merged_samples: dict[Trajectory, VlmSample] = {}
        if not cache.is_full:
            for sample in sorted(samples, key=lambda sample: sample.trajectory.scan):
                earlier_steps = merged_samples.get(sample.trajectory, sample).steps
                merged_samples[sample.trajectory] = sample._replace(steps=[*earlier_steps, *sample.steps])
        shows_progress = bool(merged_samples) and self.team.is_main and not self.config.quiet
        with ProgressBar("Rendering frames", len(merged_samples), shows_progress) as progress_bar:
            for sample in merged_samples.values():
                if cache.is_full:
                    break
                self._dataset.preload_sample(sample)
                progress_bar.advance()
        for sample in samples:
            if isinstance(sample.trajectory, RenderedTrajectory):
                sample.trajectory.footage.open_scenes = self.config.scenes_per_batch + 1

    def gather(self, step: int) -> Mapping[str, float]:
        metrics = self._add_due_rounds(step) if self._dagger_sources else {}
        if step == 0 and self._held_out_samples:
            with self.team.use_inference_mode():
                metrics["first_held_out_loss"] = self.team.run_on_main(self._compute_held_out_loss)
        return metrics | {"epoch": (step + 1) * self.config.batch_size / len(self._samples)}

    def _add_due_rounds(self, step: int) -> dict[str, float]:
        previous_round_count = self._dagger.completed_rounds
        with self.use_inference_precision():
            (records,) = self._dagger.collect_due_rounds(
                step,
                lambda: DaggerVlmAgent(self.agent_config, self.create_sync_vlm()),
                DaggerVlmAgent.with_expert_mixing,
            )
        if not records:
            return {}
        # A resumed run receives several rounds at once. Adding them one at a time reproduces the same mixture.
        round_size = len(records) // (self._dagger.completed_rounds - previous_round_count)
        for start in range(0, len(records), round_size):
            self._add_round(records[start : start + round_size])
        if self._dagger.get_round_start_step(self._dagger.completed_rounds) != step:
            return {}
        return {"round_sr": float(np.mean([record.metrics["sr"] for record in records[-round_size:]]))}

    def _add_round(self, records: list[Record]) -> None:
        max_decisions = self.config.samples.decisions
        samples = []
        for record, trajectory in zip(records, build_trajectories(records, self._relabeler.footage), strict=True):
            samples += split_into_samples(
                trajectory, get_decision_steps(record), max_decisions, self._relabeler.relabel_steps
            )
        self._relabeler.footage.open_scenes = MAX_OPEN_SCENES
        self._preload_samples(self._add_samples(samples, self.config.dagger_weight))

    def batch(self, step: int, rows: range) -> list[TrainingExample]:
        positions = [step * self.config.batch_size + row for row in rows]
        return [example for position in positions for example in self._build_examples(position)]

    def _build_examples(self, position: int) -> list[TrainingExample]:
        rng = random.Random(f"{self.config.seed} {position}")
        # If the expert fails from every step of a DAgger sample, the next sample replaces it.
        while not (chats := self._dataset.build_chats(self._samples[self._sampler[position]], rng)):
            position += 1
        return [self.model.embedder.example(chat) for chat in chats]

    def loss(self, batch: list[TrainingExample]) -> Loss:
        log_probs, _ = self.model(batch)
        return Loss(-log_probs.sum(), sum(len(example.target_indices) for example in batch))

    def evaluate(self) -> Mapping[str, float]:
        scores = dict(super().evaluate())
        if self._held_out_samples:
            scores["held_out_loss"] = self._compute_held_out_loss()
        return scores

    def _compute_held_out_loss(self) -> float:
        batch_size = self.config.micro_batch_size or self.config.batch_size // self.team.world_size
        rng = random.Random(0)
        losses = []
        for start in range(0, len(self._held_out_samples), batch_size):
            samples = self._held_out_samples[start : start + batch_size]
            chats = [chat for sample in samples for chat in self._dataset.build_chats(sample, rng)]
            with self.team.autocast():
                losses.append(self.loss([self.model.embedder.example(chat) for chat in chats]))
        return sum(loss.total.item() for loss in losses) / sum(float(loss.count) for loss in losses)

    def close(self) -> None:
        self._exit_stack.close()


def _serialize_demonstration(trajectory: Trajectory) -> bytes:
    """Return the bytes that `training.json` hashes. This format is stored, and is independent of any class's name."""
    turns = (
        f"Said(step={step!r}, question={question!r}, answer={answer!r})" for step, question, answer in trajectory.dialog
    )
    return f"{trajectory.key} {trajectory.instruction} [{', '.join(turns)}]".encode() + trajectory.actions.tobytes()
