"""The `cma` agent and its checkpoint files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from wayfare.actions import ACTION_NAMES
from wayfare.agents.support import check_task_support
from wayfare.checkpoints import Checkpoint
from wayfare.envs.types import Observations
from wayfare.errors import InputError
from wayfare.geometry.body_frame import get_sensor
from wayfare.plugins import require_extra
from wayfare.tasks import Task
from wayfare.utils.output_directory import write_json
from wayfare.utils.versioning import read_versioned

with require_extra("models"):
    import safetensors.torch
    import torch
    from torch.nn.utils.rnn import pad_sequence

    from wayfare.agents.policy import WEIGHTS_FILE, PolicyAgent, load_weights
    from wayfare.models.cma.config import CmaModelConfig
    from wayfare.models.cma.policy import CmaPolicy, CmaStepInputs
    from wayfare.models.cma.preprocessing import FramePreprocessor
    from wayfare.models.cma.vocabulary import Vocabulary

CMA_VERSION = 1
CMA_CONFIG_FILE = "cma.json"


@dataclass(frozen=True, kw_only=True)
class _CmaCheckpointConfig:
    version: int
    shape: CmaModelConfig
    words: list[str]


class CmaModel:
    """A policy, its vocabulary and its frozen frame preprocessor. A new instance has random weights."""

    def __init__(self, shape: CmaModelConfig, vocabulary: Vocabulary) -> None:
        self.shape = shape
        self.vocabulary = vocabulary
        self.preprocessor = FramePreprocessor(shape)
        self.policy = CmaPolicy(shape, len(vocabulary.words), self.preprocessor.feature_size)

    @classmethod
    def load(cls, checkpoint: str | Path) -> Self:
        """Load a checkpoint, or the latest checkpoint of a training directory."""
        stored = Checkpoint.find(checkpoint)
        if stored.agent != "cma":
            raise InputError(f"{stored.folder} is a checkpoint of {stored.agent}. Give one of the cma agent.")
        checkpoint_config = read_versioned(stored.folder / CMA_CONFIG_FILE, _CmaCheckpointConfig)
        model = cls(checkpoint_config.shape, Vocabulary(checkpoint_config.words))
        load_weights(model.policy, stored.folder)
        return model

    def save(self, directory: Path) -> None:
        """Write the weights and `cma.json` to a checkpoint directory."""
        weights = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in self.policy.state_dict().items()}
        safetensors.torch.save_file(weights, directory / WEIGHTS_FILE)
        words = list(self.vocabulary.words)
        write_json(
            directory / CMA_CONFIG_FILE, _CmaCheckpointConfig(version=CMA_VERSION, shape=self.shape, words=words)
        )

    def extend_vocabulary(self, vocabulary: Vocabulary) -> None:
        """Replace the vocabulary with an extension of it. Embeddings of the new words are randomly initialized."""
        old_embeddings = self.policy.reader.words.weight.data
        reader = self.policy.reader
        self.vocabulary = vocabulary
        reader.words = torch.nn.Embedding(len(vocabulary.words), old_embeddings.shape[1])
        reader.words.weight.data[: len(old_embeddings)] = old_embeddings


def check_task(task: Task) -> None:
    """Raise `InputError` unless `task` is continuous instruction following with `rgb` and `depth` sensors."""
    check_task_support(CmaAgent, task, "cma")
    for name in CmaAgent.sensors:
        get_sensor(task, name)


class CmaAgent(PolicyAgent[CmaPolicy]):
    """Follows an instruction with a recurrent cross-modal attention policy trained by `wayfare train`.

    Args:
        checkpoint: A checkpoint directory, or a training directory to use its latest checkpoint.
        sample: Whether to sample actions, as RxR-CE's baseline does. Otherwise the argmax is taken.
        model: A model in memory, used instead of `checkpoint`.
    """

    sensors = ("rgb", "depth")
    goal_types = ("instruction",)
    default_slots = 64

    def __init__(
        self, checkpoint: str | Path | None = None, sample: bool = False, model: CmaModel | None = None
    ) -> None:
        if not isinstance(model, CmaModel):
            if checkpoint is None:
                raise InputError("The cma agent needs weights. Make them with `wayfare train`, and give --checkpoint.")
            model = CmaModel.load(checkpoint)
        super().__init__(model.policy, sample)
        self._model = model
        self._instruction_encodings: dict[int, torch.Tensor] = {}

    def start(self, task: Task) -> None:
        check_task(task)
        self._invalid_action_mask = torch.tensor([action not in task.actions for action in range(len(ACTION_NAMES))])

    def reset(self, slot: int, seed: int) -> None:
        super().reset(slot, seed)
        self._instruction_encodings.pop(slot, None)

    def step(
        self, slots: np.ndarray, observations: Observations, previous_actions: torch.Tensor, states: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        device = states.device
        slot_list = slots.tolist()
        for slot, instruction in zip(slot_list, observations["instruction"], strict=True):
            if slot not in self._instruction_encodings:
                token_ids = torch.tensor([self._model.vocabulary.encode(instruction)], device=device)
                self._instruction_encodings[slot] = self.policy.reader(token_ids)[0]
        encodings = [self._instruction_encodings[slot] for slot in slot_list]
        lengths = torch.tensor([len(encoding) for encoding in encodings], device=device)
        padded_encodings = pad_sequence(encodings, batch_first=True)
        token_mask = torch.arange(padded_encodings.shape[1], device=device) < lengths[:, None]
        odometry = torch.as_tensor(np.hstack([observations["gps"], observations["compass"]]), device=device)
        steps = CmaStepInputs(
            torch.arange(len(slots), device=device)[:, None], previous_actions[:, None], odometry[:, None]
        )
        frame_features = self._model.preprocessor(observations["rgb"], observations["depth"], device)
        outputs = self.policy.forward_from_states(padded_encodings, token_mask, frame_features, steps, states)
        return outputs.logits[:, 0].masked_fill(self._invalid_action_mask.to(device), -torch.inf), outputs.states
