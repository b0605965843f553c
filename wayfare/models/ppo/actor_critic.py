"""The recurrent actor and critic that PPO trains, for point and object goals."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn

from wayfare.actions import ACTION_NAMES, STOP
from wayfare.errors import InputError
from wayfare.models.encoders.resnet import FrameEncoder
from wayfare.tasks import Task

POINT_GOAL = "pointgoal_with_gps_compass"
OBJECT_GOAL = "objectgoal"
NUM_CATEGORIES = 64
"""The size of the object category embedding table."""


@dataclass(frozen=True, kw_only=True)
class ActorCriticConfig:
    """The network's inputs and sizes."""

    sensors: tuple[Literal["rgb", "depth"], ...] = ("depth",)
    """The image inputs. With none, the policy is blind."""
    widths: tuple[int, ...] = (64, 128, 256)
    """The encoder's channels at each stage. Three stages of one block make a ResNet-9."""
    blocks: int = 1
    patch: int = 4
    """The side, in pixels, of the patches that the first layer reads."""
    hidden: int = 512
    """Units in the recurrent layer."""

    def __post_init__(self) -> None:
        if self.hidden < 1:
            raise InputError(f"The policy's `hidden` must be >= 1, got {self.hidden}.")
        if self.blocks < 0:
            raise InputError(f"The policy's `blocks` must be >= 0, got {self.blocks}.")
        if len(set(self.sensors)) < len(self.sensors):
            raise InputError(f"The policy's `sensors` must be unique, got {list(self.sensors)}.")


@dataclass(frozen=True, kw_only=True)
class PolicyInterface:
    """A policy's observation and action spaces. A trained policy runs only on a task with the same ones."""

    goal: str
    actions: int
    resolutions: dict[str, tuple[int, int]]

    @classmethod
    def from_task(cls, task: Task, sensors: tuple[str, ...]) -> "PolicyInterface":
        """Return the interface of `task` with the given `sensors`."""
        goals = [name for name in (POINT_GOAL, OBJECT_GOAL) if name in task.observations]
        if not goals or task.actions != tuple(range(len(task.actions))):
            raise InputError(
                f"PPO's policy needs a point or object goal and plain moves, which {task.name} does not have. "
                "Use pointnav or objectnav, with no waypoints."
            )
        cameras = {sensor.name: (sensor.camera.width, sensor.camera.height) for sensor in task.sensors}
        return cls(goal=goals[0], actions=len(task.actions), resolutions={name: cameras[name] for name in sensors})


class ActorCritic(nn.Module):
    """Frames, the goal, odometry and the previous action go through one GRU to logits and a value."""

    def __init__(self, config: ActorCriticConfig, interface: PolicyInterface) -> None:
        super().__init__()
        self.config = config
        self.interface = interface
        self.state_size = config.hidden
        self.keys = (*config.sensors, interface.goal, "gps", "compass")
        """The observations that it reads."""
        self.eyes = nn.ModuleDict()
        for name, resolution in interface.resolutions.items():
            encoder = FrameEncoder(3 if name == "rgb" else 1, resolution, config.widths, config.blocks, config.patch)
            features = torch.Size(encoder.shape).numel()
            self.eyes[name] = nn.Sequential(encoder, nn.Flatten(), nn.Linear(features, config.hidden))
        is_point = interface.goal == POINT_GOAL
        self.goal = nn.Linear(5, config.hidden) if is_point else nn.Embedding(NUM_CATEGORIES, config.hidden)
        self.odometry = nn.Linear(4, config.hidden)
        self.previous = nn.Embedding(len(ACTION_NAMES), config.hidden)
        self.memory = nn.GRUCell(config.hidden, config.hidden)
        self.actor = nn.Linear(2 * config.hidden, interface.actions)
        self.critic = nn.Linear(2 * config.hidden, 1)
        with torch.no_grad():
            self.previous.weight.mul_(0.3)
            self.actor.weight.mul_(0.01)
            # Episodes would otherwise last four steps at first.
            self.actor.bias.zero_()[STOP] = -4

    def forward(
        self, observations: Mapping[str, torch.Tensor], previous: torch.Tensor, states: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Run T steps of N slots.

        Args:
            observations: Tensors [T, N, ...] on the policy's device.
            previous: int64 [T, N]: the action before each step. STOP marks an episode's start, and clears the state.
            states: [N, state_size], before the first step.

        Returns:
            float32 logits [T, N, actions] and values [T, N], and the states after the last step.
        """
        embeddings = self._embed_goal(observations[self.interface.goal]) + self.previous(previous)
        compass = observations["compass"]
        embeddings = embeddings + self.odometry(torch.cat([observations["gps"] / 10, compass.cos(), compass.sin()], -1))
        for name, sensor_encoder in self.eyes.items():
            embeddings = embeddings + sensor_encoder(observations[name].flatten(0, 1)).view_as(embeddings)
        embeddings = embeddings.relu()
        recurrent_outputs = []
        for inputs, not_done in zip(embeddings, previous[..., None] != STOP, strict=True):
            states = self.memory(inputs, states * not_done).float()
            recurrent_outputs.append(states)
        features = torch.cat([embeddings, torch.stack(recurrent_outputs)], -1)
        # A value near 10 has steps of 0.06 in bfloat16, which is more than most advantages.
        with torch.autocast(features.device.type, enabled=False):
            return self.actor(features), self.critic(features)[..., 0], states

    def _embed_goal(self, goal: torch.Tensor) -> torch.Tensor:
        if self.interface.goal == OBJECT_GOAL:
            return self.goal(goal[..., 0])
        distance, bearing = goal.unbind(-1)
        # The last two terms are steepest near the goal and straight ahead, where the decisions change.
        terms = distance / 10, bearing.cos(), bearing.sin(), 6 * (-3 * distance).exp(), (3 * bearing).tanh()
        return self.goal(torch.stack(terms, -1))
