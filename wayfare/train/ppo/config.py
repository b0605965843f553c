"""PPO's settings."""

from dataclasses import dataclass, field
from pathlib import Path

from wayfare.envs import EnvConfig, Reward
from wayfare.errors import InputError
from wayfare.models.ppo.actor_critic import ActorCriticConfig
from wayfare.train.config import OptimizerConfig, TrainConfig, check_fraction, check_minimum
from wayfare.train.validation import ValidationConfig


@dataclass(frozen=True, kw_only=True)
class PpoConfig(TrainConfig):
    """Recurrent PPO. A sample is one slot's rollout, and there are `batch_size` times `minibatches` slots."""

    trainer: str = "ppo"
    env: EnvConfig = field(default_factory=lambda: EnvConfig(task="pointnav", split="train", resolution=(64, 64)))
    policy: ActorCriticConfig = field(default_factory=ActorCriticConfig)
    reward: Reward = field(default_factory=Reward)
    reward_function: str | None = None
    """A function from the environment's `status` to one reward per slot, as module:name. It replaces `reward`."""
    optimizer: OptimizerConfig = field(default_factory=lambda: OptimizerConfig(schedule="linear", max_grad_norm=0.5))
    init_checkpoint: Path | None = None
    """A checkpoint with the same `policy`, or a training directory for its newest, that gives the initial weights."""
    rollout_steps: int = 32
    """Steps that each slot takes between updates."""
    minibatches: int = 2
    """Updates in one pass over a rollout."""
    epochs: int = 1
    """Passes over a rollout."""
    gamma: float = 0.99
    """The discount factor."""
    gae_lambda: float = 0.95
    """The lambda of generalized advantage estimation (GAE)."""
    clip_param: float = 0.2
    """The probability ratio of the surrogate objective is clipped to 1 +/- this."""
    value_weight: float = 0.5
    """The coefficient of the value loss."""
    entropy_coef: float = 0.01
    """The coefficient of the entropy bonus."""
    scenes_at_once: int = 16
    """The number of scenes that episodes are sampled from at a time. Each process opens only those of its own slots."""
    scene_rollouts: int = 16
    """The number of rollouts after which those scenes are replaced."""
    validation: ValidationConfig = field(default_factory=ValidationConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_minimum(1, self, "rollout_steps", "minibatches", "epochs", "scenes_at_once", "scene_rollouts")
        check_minimum(0, self, "value_weight", "entropy_coef")
        check_fraction(self, "gamma", "gae_lambda", "clip_param")
        if self.reward_function is not None and self.reward != Reward():
            raise InputError(f"reward_function replaces reward, which is {self.reward}. Omit one of them.")

    @property
    def slots(self) -> int:
        """The number of episodes that run at once, over all processes."""
        return self.batch_size * self.minibatches
