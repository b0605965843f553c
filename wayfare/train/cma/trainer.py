"""The `cma` trainer."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch.nn import functional

from wayfare.agents.cma import CmaAgent, CmaModel, check_task
from wayfare.checkpoints import Checkpoint
from wayfare.envs.builders import build_dataset, build_task
from wayfare.errors import InputError
from wayfare.models.cma.vocabulary import Vocabulary
from wayfare.models.model_files import fingerprint_model
from wayfare.runs import RolloutConfig
from wayfare.train.algorithms.dagger import DaggerCollector, DaggerSource
from wayfare.train.base import Trainer
from wayfare.train.cma.collator import CmaBatch, CmaCollator
from wayfare.train.cma.config import CmaConfig
from wayfare.train.cma.dataset import CmaDatasetBuilder, CmaSample
from wayfare.train.distributed import DistributedContext
from wayfare.train.inputs import fingerprint_checkpoint, fingerprint_dataset
from wayfare.train.loss import Loss
from wayfare.train.samplers import LengthBucketedSampler, get_batch_indices
from wayfare.train.validation import Validator, get_task_settings
from wayfare.utils.fingerprints import Fingerprint
from wayfare.utils.versioning import Payload


class CmaTrainer(Trainer[CmaConfig, CmaBatch]):
    """Behavior cloning on the demonstrations, and on the trajectories that DAgger rounds add to them."""

    Config = CmaConfig
    agent = "cma"

    def __init__(self, config: CmaConfig, team: DistributedContext) -> None:
        super().__init__(config, team)
        main_config = RolloutConfig.from_env_config(
            config.env, device=str(team.device), quiet=config.quiet or not team.is_main
        )
        task = build_task(main_config)
        check_task(task)
        if config.stop_radius > task.success_distance:
            raise InputError(
                f"stop_radius must be <= the task's success distance of {task.success_distance:g} m, "
                f"got {config.stop_radius}."
            )
        split_configs = [main_config, *(_configure_extra_split(main_config, name) for name in config.extra_splits)]
        self._sources = [
            DaggerSource(split_config, build_dataset(split_config, task)) for split_config in split_configs
        ]
        self._dataset_builders = [CmaDatasetBuilder(source, config.stop_radius) for source in self._sources]
        self._validator = Validator(config.validation, config.env, team.device)
        self._dagger = DaggerCollector[CmaAgent](config.dagger, config, team, self._sources)
        self._init_checkpoint = Checkpoint.find(config.init_checkpoint) if config.init_checkpoint else None
        self._cma = self._create_model()
        self.model = self._cma.policy
        self._collator = CmaCollator(config, self._cma, team)
        self.samples: list[CmaSample] = []

    def identity(self) -> Payload:
        return {
            "data": [source.dataset.digest for source in self._sources],
            "first_weights": self._init_checkpoint.digest if self._init_checkpoint else None,
        }

    def fingerprint_inputs(self) -> Fingerprint:
        fingerprint = fingerprint_checkpoint(self._init_checkpoint) | self._validator.fingerprint_inputs()
        fingerprint |= fingerprint_model("backbone", self.config.model.backbone or "")
        for index, source in enumerate(self._sources):
            fingerprint |= fingerprint_dataset(f"training source {index}", source.dataset)
        return fingerprint

    def start(self) -> None:
        self.samples = [sample for builder in self._dataset_builders for sample in builder.iter_demonstrations()]
        if not self.samples:
            raise InputError("No route's demonstration reaches its goal. Check the data and `env.max_steps`.")
        self._successful_route_fraction = len(self.samples) / sum(map(len, self._dataset_builders))
        self._collator.cache_frames(self.samples)
        self._reset_sampler()

    def gather(self, step: int) -> Mapping[str, float]:
        records_by_source = self._dagger.collect_due_rounds(step, lambda: CmaAgent(model=self._cma))
        if any(records_by_source):
            pairs = zip(self._dataset_builders, records_by_source, strict=True)
            new_samples = [sample for builder, records in pairs for sample in builder.iter_dagger_samples(records)]
            self._collator.cache_frames(new_samples)
            self.samples += new_samples * self.config.dagger_repeats
            # Sorting makes the order the same when a resumed run reads several rounds at once.
            self.samples.sort(key=lambda sample: (sample.record.episode.key, sample.record.seed, sample.instructions))
            self._reset_sampler()
        return {"num_samples": len(self.samples), "routes_kept": self._successful_route_fraction}

    def _reset_sampler(self) -> None:
        lengths = [len(sample) for sample in self.samples]
        self._sampler = LengthBucketedSampler(
            lengths, self.config.batch_size, (self.config.seed, self._dagger.completed_rounds)
        )

    def batch(self, step: int, rows: range) -> CmaBatch:
        config = self.config
        steps_since_round = step - self._dagger.get_round_start_step(self._dagger.completed_rounds)
        indices = get_batch_indices(self._sampler, steps_since_round, config.batch_size, rows)
        rngs = [np.random.default_rng([config.seed, step, row, 1]) for row in rows]
        return self._collator.collate_samples([self.samples[index] for index in indices], rngs)

    def loss(self, batch: CmaBatch) -> Loss:
        outputs = self.model(batch.ids, batch.frame_features, batch.steps)
        terms = {
            "action_loss": functional.cross_entropy(outputs.logits.transpose(1, 2), batch.labels, reduction="none"),
            "progress_loss": (outputs.progress - batch.progress).square(),
            "accuracy": (outputs.logits.argmax(2) == batch.labels).float(),
        }
        sums = {name: (values * batch.weights).sum() for name, values in terms.items()}
        total = sums["action_loss"] + self.config.progress_loss_weight * sums["progress_loss"]
        return Loss(total, batch.weights.sum(), sums)

    def evaluate(self) -> Mapping[str, float]:
        return self._validator.evaluate_agent(CmaAgent(model=self._cma))

    def export(self, folder: Path) -> None:
        self._cma.save(folder)

    def settings(self) -> Payload:
        return get_task_settings(self.config.env)

    def _create_model(self) -> CmaModel:
        config = self.config
        instructions = (episode.instruction for source in self._sources for episode in source.dataset.episodes)
        if self._init_checkpoint is None:
            return CmaModel(config.model, Vocabulary().with_words_from(instructions, config.min_word_count))
        model = CmaModel.load(self._init_checkpoint.folder)
        if model.shape != config.model:
            raise InputError(
                f"`model` must equal the config of init_checkpoint {self._init_checkpoint.folder}: "
                f"expected {model.shape}, got {config.model}."
            )
        model.extend_vocabulary(model.vocabulary.with_words_from(instructions, config.min_word_count))
        return model


def _configure_extra_split(config: RolloutConfig, name: str) -> RolloutConfig:
    """Return the config of an entire split. `name` is SPLIT or DIRECTORY:SPLIT."""
    data_directory, _, split = name.rpartition(":")
    return replace(
        config,
        data=Path(data_directory or config.data),
        split=split,
        scenes=(),
        limit=None,
        episode_file=None,
        ground_truth_file=None,
    )
