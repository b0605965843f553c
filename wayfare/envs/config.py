"""`EnvConfig`: the task, episode selection and simulator settings, shared by the command line and Gymnasium."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from wayfare.envs.noise_config import NoiseConfig
from wayfare.npc import OracleConfig
from wayfare.sim.config import SimulatorConfig


@dataclass(frozen=True, kw_only=True)
class EnvConfig(SimulatorConfig):
    """A task, a selection of its episodes, and a simulator. A task override that is None keeps the task's value."""

    task: str = "r2r-ce"
    """A preset name, or a custom Task as module:NAME."""
    data: Path = Path("data")
    """The dataset directory, laid out as in habitat-lab, VLN-CE, InternNav, StreamVLN, ETPNav, VL-LN Bench, DUET or
    NaviLLM.
    """
    split: str = "val_unseen"
    """The dataset split."""
    scenes: tuple[str, ...] = ()
    """Keep only the episodes in these scans."""
    limit: int | None = None
    """Keep only the first N episodes."""
    episode_file: Path | None = None
    """An episode file to use in place of the split's."""
    ground_truth_file: Path | None = None
    """The `*_gt` file for nDTW and the replay agent. By default the one beside the episode file."""
    languages: tuple[str, ...] | None = None
    """RxR: keep only these languages, such as en or hi-IN."""
    roles: tuple[Literal["guide", "follower"], ...] = ("guide",)
    """RxR: the annotator roles whose paths are used."""
    resolution: tuple[int, int] | None = None
    """Width and height of every camera, in pixels."""
    hfov: float | None = None
    """Horizontal field of view of every camera, in degrees."""
    projection: Literal["pinhole", "equirectangular"] | None = None
    """The projection of every camera. An equirectangular frame spans 360 by 180 degrees."""
    camera_height: float | None = None
    """Height of every camera above the agent's base, in meters."""
    camera_pitch: float | None = None
    """Pitch of every camera's mount, in degrees. A negative pitch looks down."""
    agent_height: float | None = None
    """The agent's height in meters. Camera heights do not change."""
    agent_radius: float | None = None
    """The agent's radius in meters."""
    sliding: bool | None = None
    """Whether the agent slides along walls on collision."""
    max_steps: int | None = None
    """The maximum number of steps per episode."""
    panorama: bool = False
    """Add VLN-CE's eleven other cameras, 30 degrees apart."""
    waypoints: bool = False
    """Allow VLN-CE's waypoint action."""
    velocity: bool = False
    """Allow `Velocity` actions, as in habitat-lab's velocity control."""
    teleport: bool = False
    """Allow `Teleport` actions, which results report as a privilege."""
    dialog_budget: int | None = None
    """IIGN and IGN: how many questions the oracle answers in an episode."""
    features: Path | None = None
    """Graph tasks: the HDF5 file of view features. Defaults to the one in NaviLLM's or DUET's layout."""
    object_features: Path | None = None
    """REVERIE and SOON: object features, as DUET's HDF5 file or NaviLLM's directory. Defaults to their layouts."""
    corruption: str | None = None
    """Corrupt every RGB frame: noise, motion, jpeg, defocus or brightness, with an optional severity, as in jpeg:5; or
    a function of (frame, rng), as module:name.
    """
    noise: NoiseConfig = field(default_factory=NoiseConfig)
    oracle: OracleConfig = field(default_factory=OracleConfig)


def to_name_tuple(value: str | Iterable[str] | None) -> tuple[str, ...]:
    """Normalize one name or several to a tuple, since `("rgb")` is a common mistake for `("rgb",)`."""
    return (value,) if isinstance(value, str) else tuple(value or ())
