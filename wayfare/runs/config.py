"""Run configuration."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

from wayfare.agents.vlm import VlmAgentConfig
from wayfare.envs import EnvConfig
from wayfare.models.perception.config import PerceptionConfig


@dataclass(frozen=True, kw_only=True)
class RolloutConfig(PerceptionConfig, EnvConfig):
    """An agent and the episodes that it runs."""

    task: str | None = None  # type: ignore[assignment]
    """A preset name, or a custom Task as module:NAME. Defaults to the checkpoint's task, or r2r-ce."""
    panorama: bool | None = None  # type: ignore[assignment]
    """Add VLN-CE's eleven other cameras, 30 degrees apart. Defaults to the checkpoint's setting, or False."""
    waypoints: bool | None = None  # type: ignore[assignment]
    """Enable VLN-CE's waypoint action. Defaults to the checkpoint's setting, or False."""
    agent: str | None = None
    """A built-in agent, such as random, expert, frontier or vlm, or a custom class as module:Class or file.py:Class."""
    checkpoint: Path | None = None
    """A checkpoint, or a training directory for its latest checkpoint. It supplies the agent and any unset options."""
    agent_options: tuple[str, ...] = ()
    """Keyword arguments for the agent class, as name=value. A value that is valid JSON is decoded."""
    episodes: tuple[str, ...] = ()
    """Run only these episodes, each as ID, or as SCAN/ID if scenes share ids."""
    agent_python: Path | None = None
    """Run the agent class in this interpreter, which needs only Python 3.8 or later and NumPy."""
    agent_url: str | None = None
    """Use the agent of `wayfare serve agent` at this address, such as ws://gpu-host:8765."""
    agent_timeout: float = 300.0
    """With agent_url: the limit in seconds on one step, after which its episode is errored, and on reconnecting."""
    sample: int | None = None
    """Run a random sample of this many episodes, stratified by scene."""
    sample_seed: int | None = None
    """The seed of the sample, independent of --seed. Defaults to 0."""
    shuffle_instructions: bool = False
    """Give each episode another route's instruction, to measure how much the agent relies on language."""
    slots: int | None = None
    """Parallel environments per worker (alias: --num-envs). It does not affect results. Defaults to 32, or 1 for a
    single-episode agent class.
    """
    seed: int = 0
    """Each episode's seed is derived from this and the episode id. It also seeds random, NumPy and torch."""
    quiet: bool = False
    """Hide progress output."""
    vlm: VlmAgentConfig = field(default_factory=VlmAgentConfig)

    stores_meshes: ClassVar[bool] = False
    """Whether the records are rendered again later, so that scenes' files matter even to an agent with no camera."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for config_field in dataclasses.fields(self):
            if config_field.type in (Path, Path | None) and (path := getattr(self, config_field.name)) is not None:
                object.__setattr__(self, config_field.name, Path(path).expanduser())

    @classmethod
    def from_env_config(cls, other: EnvConfig, **changes: Any) -> Self:
        """Copy the `EnvConfig` fields of `other`, such as a trainer's environment, and apply `changes`."""
        return cls(
            **{env_field.name: getattr(other, env_field.name) for env_field in dataclasses.fields(EnvConfig)} | changes
        )


@dataclass(frozen=True, kw_only=True)
class RunConfig(RolloutConfig):
    """A run that is stored in an output directory."""

    out: Path
    """The output directory."""
    workers: int | None = None
    """Number of worker processes, each with its own agent and GPU. It does not affect results."""
    ray: str | None = None
    """Run the workers on the Ray cluster at HOST:PORT, or auto. The default is one worker per GPU, or per core."""
    overwrite: bool = False
    """Delete the run in --out, with its videos and report, and start again."""
    allow_changes: bool = False
    """Resume although code, weights or scenes have changed, as after fixing a crash. The result counts the episodes
    from each version."""


@dataclass(frozen=True, kw_only=True)
class EvalConfig(RunConfig):
    """Evaluate an agent. Repeating an interrupted command resumes it."""

    msp: bool = False
    """IIGN and IGN: also run every smaller dialog budget, and report MSP."""
    corrupt: tuple[str, ...] = ()
    """Also run with each of these corruptions, and report the drops from the clean score: noise, motion, jpeg, defocus,
    brightness or all. The severity is 3, unless you add one from 1 to 5 or all, as in jpeg:5."""
