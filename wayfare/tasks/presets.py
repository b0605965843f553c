"""The `Task` dataclass (embodiment, sensors, actions, limits and metrics), and presets for published benchmarks."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

from wayfare.actions import (
    ASK,
    FORWARD,
    LEFT,
    LOOK_DOWN,
    LOOK_UP,
    RIGHT,
    STOP,
    TELEPORT,
    VELOCITY,
    WAYPOINT,
    VelocityControl,
)
from wayfare.errors import InputError
from wayfare.sim.camera import Camera, DepthRange, Projection, Sensor
from wayfare.sim.graph import CAMERA_HEIGHT, VIEW_CAMERA
from wayfare.sim.simulator import EmbodimentConfig
from wayfare.tasks.layouts import GRAPH_LAYOUTS
from wayfare.tasks.registry import Benchmark, GraphRules, get_benchmark

MAX_ACTIONS = 1_000_000

_MOVE_ACTIONS = (STOP, FORWARD, LEFT, RIGHT)
_MOVE_AND_LOOK_ACTIONS = (*_MOVE_ACTIONS, LOOK_UP, LOOK_DOWN)
_PANORAMA_VIEWS = 12
_CAMERA_FIELDS = ("width", "height", "hfov")
_MOUNT_FIELDS = ("mount_height", "mount_forward", "mount_left", "mount_pitch", "mount_roll")
_MIN_LONE_FRAME_HEIGHT = 8
"""A smaller `height` that comes without a `width` was meant in meters."""


@dataclass(frozen=True, kw_only=True)
class Task:
    """A benchmark's evaluation protocol. Derive variants with `dataclasses.replace` and the `with_` methods.

    Raises:
        InputError: If a limit is out of range, or two sensors have the same name.
    """

    name: str
    """The name of the preset that this task is, or was derived from."""
    dataset: str
    """The name of the registered `Benchmark` that holds its episodes."""
    body: EmbodimentConfig
    sensors: tuple[Sensor, ...]
    actions: tuple[int, ...] = _MOVE_ACTIONS
    max_steps: int = 500
    max_actions: int | None = None
    """If set, look and ask actions do not count toward `max_steps`, and this limits the total number of actions."""
    dialog_budget: int | None = None
    """The number of questions that the oracle answers, or None for no limit. Agents are always shown None."""
    success_distance: float = 3.0
    oracle_distance: float = 3.0
    """The radius for oracle success (OS), in meters."""
    dtw: Literal["fast", "exact"] | None = None
    languages: tuple[str, ...] = ()
    """The instructions' languages, such as "en" or "hi-IN". Empty means all."""
    observations: tuple[str, ...] = ()
    """The observations that every agent receives besides `gps`, `compass`, `instruction` and `answer`."""
    expert_route: Literal["shortest", "reference"] = "shortest"
    extra_metrics: tuple[Any, ...] = ()
    """Functions that map a finished episode's `Record` to a dict of additional metrics."""
    velocity_control: VelocityControl | None = None
    """The speed ranges and time step of velocity commands, or None if the task has no `Velocity` action."""

    def __post_init__(self) -> None:
        if not 0 < self.max_steps <= MAX_ACTIONS:
            raise InputError(f"max_steps must be in [1, {MAX_ACTIONS:,}], got {self.max_steps}.")
        if self.action_limit > MAX_ACTIONS:
            raise InputError(f"max_actions must be <= {MAX_ACTIONS:,}, got {self.max_actions}.")
        if self.dialog_budget is not None and self.dialog_budget < 0:
            raise InputError(f"dialog_budget must be >= 0, got {self.dialog_budget}.")
        if self.dialog_budget is not None and ASK not in self.actions:
            raise InputError(f"dialog_budget={self.dialog_budget} requires a task with dialog: iign or ign.")
        if (VELOCITY in self.actions) != (self.velocity_control is not None):
            raise InputError("velocity_control and VELOCITY in actions require each other. Use with_velocity_control.")
        if len({sensor.name for sensor in self.sensors}) < len(self.sensors):
            raise InputError(f"Sensor names must be unique, got {[sensor.name for sensor in self.sensors]}.")

    @property
    def benchmark(self) -> Benchmark:
        """The benchmark that `dataset` names."""
        return get_benchmark(self.dataset)

    @property
    def on_graph(self) -> bool:
        """Whether the task uses a viewpoint graph, where each camera gives 36 views and each choice is one step."""
        return self.dataset in GRAPH_LAYOUTS

    @property
    def graph_rules(self) -> GraphRules:
        """The benchmark's scoring rules on viewpoint graphs. Raises `InputError` unless the task is `on_graph`."""
        rules = self.benchmark.graph
        if rules is None:
            raise InputError(f"{self.name} is not on a viewpoint graph.")
        return rules

    @property
    def action_limit(self) -> int:
        """The maximum number of actions in an episode, including those that are not steps."""
        return max(self.max_steps, self.max_actions or 0)

    def is_step(self, action: int) -> bool:
        """Return whether `action` counts toward `max_steps`."""
        return self.max_actions is None or action not in (LOOK_UP, LOOK_DOWN, ASK)

    def with_camera(self, *, projection: Projection | None = None, **changes: float | None) -> "Task":
        """Change every camera. An argument that is None changes nothing.

        Args:
            projection: "pinhole" or "equirectangular".
            changes: The frame's `width` and `height` in pixels, and the `hfov` of pinhole cameras in degrees.
                `mount_height`, `mount_forward` and `mount_left` are meters from the agent's base. `mount_pitch`
                (upward) and `mount_roll` (counter-clockwise) are degrees.

        Returns:
            A copy of the task.

        Raises:
            InputError: If a value is out of range, or `height` looks like meters.
        """
        if unknown := changes.keys() - {*_CAMERA_FIELDS, *_MOUNT_FIELDS}:
            raise InputError(
                f"with_camera takes {', '.join(('projection', *_CAMERA_FIELDS, *_MOUNT_FIELDS))}, "
                f"got {', '.join(sorted(unknown))}."
            )
        values: dict[str, Any] = {name: value for name, value in changes.items() if value is not None}
        if values.get("height", math.inf) < _MIN_LONE_FRAME_HEIGHT and "width" not in values:
            raise InputError(
                f"height is {values['height']}, and is the frame's height in pixels. To raise or lower the camera, "
                f"give mount_height={values['height']} in meters. For frames of so few rows, give width too."
            )
        mount = {name.removeprefix("mount_"): values.pop(name) for name in _MOUNT_FIELDS if name in values}
        has_pinhole = any(sensor.camera.is_pinhole for sensor in self.sensors)
        sensors = []
        for sensor in self.sensors:
            camera = sensor.camera
            if projection not in (None, camera.projection):
                # The size and the projection are validated together, and the old hfov belongs to the old projection.
                camera = Camera(**{"width": camera.width, "height": camera.height} | values, projection=projection)
            elif camera.is_pinhole or not has_pinhole:
                camera = replace(camera, **values)
            else:
                camera = replace(camera, **{name: values[name] for name in values.keys() - {"hfov"}})
            sensors.append(replace(sensor, camera=camera, **mount))
        return replace(self, sensors=tuple(sensors))

    def with_body(self, **changes: float | bool) -> "Task":
        """Change the embodiment.

        Args:
            changes: New values for fields of `body`, such as `turn` in degrees or `radius` in meters.

        Returns:
            A copy of the task.

        Raises:
            InputError: If a value is out of range.
        """
        return replace(self, body=replace(self.body, **changes))  # type: ignore[arg-type]

    def with_panorama(self) -> "Task":
        """Return a copy with `rgb_1` to `rgb_11`, and likewise depth, in 30-degree steps to the left, at hfov 90."""
        front_sensors = self.with_camera(hfov=90).sensors
        side_sensors = [
            replace(sensor, name=f"{sensor.name}_{view_index}", yaw=sensor.yaw + view_index * 360 / _PANORAMA_VIEWS)
            for view_index in range(1, _PANORAMA_VIEWS)
            for sensor in front_sensors
            if sensor.camera.is_pinhole
        ]
        return replace(self, sensors=(*front_sensors, *side_sensors))

    def with_waypoints(self) -> "Task":
        """Return a copy that allows `Waypoint` actions, with VLN-CE's limit of 200 steps."""
        return replace(self, actions=(*self.actions, WAYPOINT), max_steps=200)

    def with_velocity_control(self, control: VelocityControl | None = None) -> "Task":
        """Return a copy that allows `Velocity` actions. `control` defaults to the task's, and then to habitat-lab's."""
        control = control or self.velocity_control or VelocityControl()
        return replace(self, actions=tuple(dict.fromkeys((*self.actions, VELOCITY))), velocity_control=control)

    def with_teleport(self) -> "Task":
        """Return a copy that allows `Teleport` actions, which results report as a privilege."""
        return replace(self, actions=tuple(dict.fromkeys((*self.actions, TELEPORT))))


def _build_sensors(
    color: Camera, depth: Camera, height: float = 1.25, near: float = 0, far: float = 10
) -> tuple[Sensor, ...]:
    return tuple(
        Sensor(name=output, output=output, camera=camera, height=height, depth_range=DepthRange(near, far))  # type: ignore[arg-type]
        for output, camera in (("rgb", color), ("depth", depth), ("semantic", color))
    )


_VGA_CAMERA = Camera(640, 480, 79)
_SQUARE_CAMERA = Camera(256, 256, 90)
_INTERNNAV = Task(
    name="r2r-ce-internnav",
    dataset="r2r",
    body=EmbodimentConfig(),
    sensors=_build_sensors(_VGA_CAMERA, _VGA_CAMERA),
    actions=_MOVE_AND_LOOK_ACTIONS,
    max_actions=5000,
    dtw="exact",
)
_LOCOBOT_BODY = EmbodimentConfig(height=0.88, radius=0.18, turn=30, tilt=30, sliding=False)
_STRETCH_BODY = EmbodimentConfig(
    height=1.41, radius=0.17, turn=30, tilt=30, sliding=False, cell_height=0.05, max_climb=0.1
)
_HM3D_V2_CAMERA = Camera(480, 640, 42)
_OVON_CAMERA = Camera(360, 640, 42)
_IIGN = Task(
    name="iign",
    dataset="iign",
    body=EmbodimentConfig(turn=30),
    sensors=_build_sensors(_VGA_CAMERA, _VGA_CAMERA),
    actions=(*_MOVE_AND_LOOK_ACTIONS, ASK),
    max_actions=2000,
    dialog_budget=5,
    success_distance=0.25,
)
_R2R = Task(
    name="r2r",
    dataset="r2r-graph",
    body=EmbodimentConfig(),
    sensors=_build_sensors(VIEW_CAMERA, VIEW_CAMERA, height=CAMERA_HEIGHT),
    actions=(STOP, WAYPOINT),
    max_steps=15,
)

PRESETS = {
    task.name: task
    for task in (
        Task(
            name="r2r-ce",
            dataset="r2r",
            body=EmbodimentConfig(),
            sensors=_build_sensors(Camera(224, 224, 90), _SQUARE_CAMERA),
            dtw="fast",
        ),
        Task(
            name="rxr-ce",
            dataset="rxr",
            body=_LOCOBOT_BODY,
            sensors=_build_sensors(_VGA_CAMERA, _VGA_CAMERA, height=0.88, near=0.5, far=5),
            actions=_MOVE_AND_LOOK_ACTIONS,
            dtw="fast",
            expert_route="reference",
        ),
        _INTERNNAV,
        replace(
            _INTERNNAV,
            name="rxr-ce-internnav",
            dataset="rxr",
            max_actions=50000,
            languages=("en",),
            expert_route="reference",
        ),
        Task(
            name="pointnav",
            dataset="pointnav",
            body=EmbodimentConfig(turn=10),
            sensors=_build_sensors(_SQUARE_CAMERA, _SQUARE_CAMERA),
            success_distance=0.2,
            observations=("pointgoal_with_gps_compass",),
        ),
        Task(
            name="objectnav",
            dataset="objectnav",
            body=_LOCOBOT_BODY,
            sensors=_build_sensors(_VGA_CAMERA, _VGA_CAMERA, height=0.88, near=0.5, far=5),
            actions=_MOVE_AND_LOOK_ACTIONS,
            success_distance=0.1,
            observations=("objectgoal",),
        ),
        Task(
            name="objectnav-hm3d-v2",
            dataset="objectnav-hm3d-v2",
            body=_STRETCH_BODY,
            sensors=_build_sensors(_HM3D_V2_CAMERA, _HM3D_V2_CAMERA, height=1.31, near=0.5, far=5),
            actions=_MOVE_AND_LOOK_ACTIONS,
            success_distance=0.1,
            observations=("objectgoal",),
        ),
        Task(
            name="ovon",
            dataset="ovon",
            body=_STRETCH_BODY,
            sensors=_build_sensors(_OVON_CAMERA, _OVON_CAMERA, height=1.31, near=0.5, far=5),
            actions=_MOVE_AND_LOOK_ACTIONS,
            success_distance=0.25,
        ),
        _IIGN,
        replace(_IIGN, name="ign", dataset="ign"),
        _R2R,
        replace(_R2R, name="reverie", dataset="reverie"),
        replace(_R2R, name="soon", dataset="soon", max_steps=20),
        replace(_R2R, name="cvdn", dataset="cvdn", max_steps=30, expert_route="reference"),
    )
}
