"""The Habitat worker. It runs as a script on Python 3.9 or later, and requires only habitat-sim 0.2.4 or 0.3.x.

It must not import Wayfare, and loads `wayfare.transport` by path.
Agents need only a navmesh, and each render request carries its pose, so any worker can render any slot.
"""

from __future__ import annotations

import faulthandler
import functools
import json
import math
import mmap
import os
import runpy
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wayfare.transport import Channel

NOT_INSTALLED_EXIT_CODE = 77

faulthandler.enable()
try:
    import habitat_sim
    import magnum as mn
    import numpy as np
    from habitat_sim.agent import ActionSpec, ActuationSpec, Agent, AgentConfiguration
except ModuleNotFoundError as error:
    if error.name == "habitat_sim":
        sys.exit(NOT_INSTALLED_EXIT_CODE)
    raise

STOP, FORWARD, LEFT, RIGHT, LOOK_UP, LOOK_DOWN = range(6)
NO_ACTION = -1
Fields = dict[str, Any]
"""A config dataclass of the parent process, as a dict of built-in types."""
SENSOR_TYPES = {"rgb": "COLOR", "depth": "DEPTH", "semantic": "SEMANTIC"}


def yaw_to_quaternion(yaw: float) -> mn.Quaternion:
    return mn.Quaternion.rotation(mn.Rad(yaw), mn.Vector3.y_axis())


def has_collided(start: mn.Vector3, target: mn.Vector3, reached: mn.Vector3) -> bool:
    """Apply habitat-sim's collision test to a move from `start` toward `target`."""
    return (reached - start).dot() + 1e-5 < (target - start).dot()


def compute_mount_rotation(sensor: Fields, look_pitch: float) -> mn.Quaternion:
    """Return a camera's rotation in the agent's frame, after looking up by `look_pitch` radians."""
    return (
        yaw_to_quaternion(math.radians(sensor["yaw"]))
        * mn.Quaternion.rotation(mn.Deg(sensor["pitch"]), mn.Vector3.x_axis())
        * mn.Quaternion.rotation(mn.Deg(sensor["roll"]), mn.Vector3.z_axis())
        * mn.Quaternion.rotation(mn.Rad(look_pitch), mn.Vector3.x_axis())
    ).normalized()


class HabitatAgent:
    """One slot's Habitat agent, without sensors, in its own scene graph."""

    def __init__(self, embodiment: Fields) -> None:
        actions = {
            FORWARD: ActionSpec("move_forward", ActuationSpec(embodiment["step"])),
            LEFT: ActionSpec("turn_left", ActuationSpec(embodiment["turn"])),
            RIGHT: ActionSpec("turn_right", ActuationSpec(embodiment["turn"])),
        }
        self.graph = habitat_sim.SceneGraph()
        self.node = self.graph.get_root_node().create_child()
        self.agent = Agent(self.node, AgentConfiguration(sensor_specifications=[], action_space=actions))
        self.sliding = embodiment["sliding"]
        self.tilt = np.float32(math.radians(embodiment["tilt"]))
        self.followers: dict[float, habitat_sim.GreedyGeodesicFollower] = {}

    def reset(self, pathfinder: habitat_sim.PathFinder, position: list, rotation: list, goals: list) -> tuple:
        self.pathfinder = pathfinder
        self.move_filter = pathfinder.try_step if self.sliding else pathfinder.try_step_no_sliding
        self.agent.controls.move_filter_fn = self.move_filter
        quaternion = mn.Quaternion(mn.Vector3(*rotation[:3]), rotation[3])
        self.node.translation = mn.Vector3(*position)
        self.node.rotation = quaternion if quaternion.is_normalized() else quaternion.normalized()
        self.pitch = np.float32(0)
        self.last_query_position = (math.inf,) * 3
        self.distance = math.inf
        # `MultiGoalShortestPath` caches data about its goals, so each episode needs a new one.
        self.path = habitat_sim.MultiGoalShortestPath() if goals else None
        if self.path:
            self.path.requested_ends = np.array(goals, np.float32)
        while self.followers:
            # The C++ object references the follower's bound methods, a cycle that the garbage collector cannot detect.
            self.followers.popitem()[1].impl = None
        return self.get_state(False)

    def step(self, action: int) -> tuple:
        if action in (LOOK_UP, LOOK_DOWN):
            self.pitch += self.tilt if action == LOOK_UP else -self.tilt
        return self.get_state(action in (FORWARD, LEFT, RIGHT) and self.agent.act(action))

    def move_to_waypoint(self, distance: float, angle: float) -> tuple:
        start = self.node.translation
        yaw = self.get_yaw() + angle
        target = mn.Vector3(start.x - distance * math.sin(yaw), start.y, start.z - distance * math.cos(yaw))
        reached = self.move_filter(start, target)
        if self.pathfinder.is_navigable(reached):
            snapped = self.pathfinder.snap_point(reached)
            if self.pathfinder.is_navigable(snapped):
                self.node.translation = snapped
        self.node.rotation = yaw_to_quaternion(yaw)
        return self.get_state(has_collided(start, target, self.node.translation))

    def move_relative(self, forward: float, right: float, turn: float) -> tuple:
        start = self.node.translation
        target = start + self.node.rotation.transform_vector(mn.Vector3(right, 0, -forward))
        self.node.translation = self.move_filter(start, target)
        self.node.rotation = (yaw_to_quaternion(turn) * self.node.rotation).normalized()
        return self.get_state(has_collided(start, target, self.node.translation))

    def teleport(self, x: float, y: float, z: float, yaw: float) -> tuple:
        self.node.translation = mn.Vector3(x, y, z)
        self.node.rotation = yaw_to_quaternion(yaw)
        return self.get_state(False)

    def save_snapshot(self) -> tuple:
        """Return the arguments of `restore_snapshot`."""
        rotation = self.node.rotation
        return (
            list(self.node.translation),
            [*rotation.vector, rotation.scalar],
            float(self.pitch),
            self.last_query_position,
            self.distance,
        )

    def restore_snapshot(
        self, position: list, rotation: list, pitch: float, last_query_position: list, distance: float
    ) -> tuple:
        self.node.translation = mn.Vector3(*position)
        self.node.rotation = mn.Quaternion(mn.Vector3(*rotation[:3]), rotation[3])
        self.pitch = np.float32(pitch)
        self.last_query_position = tuple(last_query_position)
        self.distance = distance
        return self.get_state(False)

    def get_follower_action(self, goal: list, radius: float) -> int:
        if radius not in self.followers:
            self.followers[radius] = habitat_sim.GreedyGeodesicFollower(
                self.pathfinder, self.agent, radius, stop_key=STOP
            )
        try:
            return self.followers[radius].next_action_along(np.array(goal, np.float32))
        except habitat_sim.errors.GreedyFollowerError:
            return NO_ACTION

    def get_yaw(self) -> float:
        rotation = self.node.rotation
        y = rotation.vector.y
        w = rotation.scalar
        return math.atan2(2 * y * w, w * w - y * y)

    def get_state(self, collided: bool) -> tuple:
        """Return the fields of `wayfare.sim.simulator.STATE`."""
        translation = self.node.translation
        position = translation.x, translation.y, translation.z
        if self.path and any(
            abs(self.last_query_position[axis] - value) > 1e-4 + 1e-5 * abs(value)
            for axis, value in enumerate(position)
        ):
            self.path.requested_start = np.array(position, np.float32)
            self.pathfinder.find_path(self.path)
            self.last_query_position = position
            self.distance = self.path.geodesic_distance
        return position, self.get_yaw(), float(self.pitch), self.distance, bool(collided)


class StageSimulator(habitat_sim.Simulator):
    """A simulator for one scene, used only to render or bake."""

    def _config_pathfinder(self, config: habitat_sim.Configuration) -> None:
        """Skip pathfinder setup: it is unused, and 0.2.4 would bake a navmesh on every load."""


def open_stage(scene: str, sensors: list[Fields], device: int = 0) -> StageSimulator:
    config = habitat_sim.SimulatorConfiguration()
    config.scene_id = scene
    config.gpu_device_id = device
    config.enable_physics = False
    config.load_semantic_mesh = any(sensor["output"] == "semantic" for sensor in sensors)
    specs = []
    for sensor in sensors:
        if sensor["camera"]["projection"] == "equirectangular":
            spec = habitat_sim.EquirectangularSensorSpec()
        else:
            spec = habitat_sim.CameraSensorSpec()
            spec.hfov = sensor["camera"]["hfov"]
        spec.uuid = sensor["name"]
        spec.sensor_type = getattr(habitat_sim.SensorType, SENSOR_TYPES[sensor["output"]])
        spec.resolution = [sensor["camera"]["height"], sensor["camera"]["width"]]
        spec.position = np.array([-sensor["left"], sensor["height"], -sensor["forward"]], np.float32)
        specs.append(spec)
    return StageSimulator(habitat_sim.Configuration(config, [AgentConfiguration(sensor_specifications=specs)]))


def is_unlit(mesh: Path) -> bool:
    """Return whether a mesh renders unlit. Even with flat shading, Habitat lights primitives without a material."""
    with mesh.open("rb") as stream:
        header = stream.read(20)
        if header[:4] != b"glTF":
            return False
        gltf = json.loads(stream.read(int.from_bytes(header[12:16], "little")))
    return all("material" in primitive for gltf_mesh in gltf.get("meshes", []) for primitive in gltf_mesh["primitives"])


def copy_frame(frame: np.ndarray, sensor: Fields, out: np.ndarray) -> None:
    """Copy a habitat-sim observation into `out`, in habitat-lab's format."""
    if sensor["output"] == "rgb":
        for channel in range(3):  # Several times faster than a single copy with a three-byte inner loop.
            out[..., channel] = frame[..., channel]
    elif sensor["output"] == "semantic":
        out[..., 0] = frame
    else:
        limits = sensor["depth_range"]
        np.clip(frame, limits["low"], limits["high"], out=out[..., 0])
        if limits["normalize"]:
            out -= limits["low"]
            out /= limits["high"] - limits["low"]


class RequestHandler:
    """Each public method handles one request type. The first int64 of the shared memory is the current slot."""

    def __init__(self, shared_memory: mmap.mmap, scratch_directory: Path) -> None:
        self.shared_memory = shared_memory
        self.scratch_directory = scratch_directory
        self.current_slot = memoryview(shared_memory)[:8].cast("q")
        self.agents: dict[int, HabitatAgent] = {}
        self.stages: dict[str, StageSimulator] = {}
        self.get_pathfinder = functools.lru_cache(32)(self._load_navmesh)

    def get_versions(self) -> dict[str, str]:
        version = habitat_sim.__version__
        # The 0.3.4 release reports its version as 0.3.3.
        if version == "0.3.3" and hasattr(habitat_sim.Simulator, "render_sensors"):
            version = "0.3.4"
        return {"habitat-sim": version, "habitat-python": sys.version.split()[0]}

    def create_context(self, sensors: list[Fields], buffers: list[list[tuple]], device: int) -> None:
        """Create the GL context. `buffers` has a (shape, dtype, offset) for each buffer and sensor."""
        self.sensors = sensors
        self.device = device
        self.buffers = [
            [np.ndarray(shape, dtype, self.shared_memory, offset) for shape, dtype, offset in frame_specs]
            for frame_specs in buffers
        ]
        # The first simulator owns the GL context, which later ones share. This one is empty and is never closed.
        self.context = open_stage("NONE", [{**sensors[0], "output": "depth"}], device)

    def reset(self, embodiment: Fields, rows: list[tuple]) -> list[tuple]:
        states = []
        for slot, navmesh, *start in rows:
            self.current_slot[0] = slot
            if slot not in self.agents:
                self.agents[slot] = HabitatAgent(embodiment)
            states.append(self.agents[slot].reset(self.get_pathfinder(navmesh), *start))
        return states

    def call_agents(self, method: str, rows: list[tuple]) -> list[object]:
        """Call an agent's `method` for each row, which contains a slot followed by the arguments."""
        results = []
        for slot, *arguments in rows:
            self.current_slot[0] = slot
            results.append(getattr(self.agents[slot], method)(*arguments))
        return results

    def render(self, slot: int, scene: str, pose: list[float], sensor_indices: list[int], buffer: int) -> None:
        """Render sensors into a buffer. `scene` is a stage config path, and `pose` is (x, y, z, yaw, pitch)."""
        self.current_slot[0] = slot
        if scene not in self.stages:
            self._configure_lighting(Path(scene))
            self.stages[scene] = open_stage(scene, self.sensors, self.device)
        stage = self.stages[scene]
        agent = stage.get_agent(0)
        names = [self.sensors[index]["name"] for index in sensor_indices]
        agent.scene_node.translation = mn.Vector3(*pose[:3])
        agent.scene_node.rotation = yaw_to_quaternion(pose[3])
        for name, index in zip(names, sensor_indices):
            agent._sensors[name].node.rotation = compute_mount_rotation(self.sensors[index], pose[4])
            stage._sensors[name].draw_observation()
        for position, index in enumerate(sensor_indices):
            copy_frame(
                stage._sensors[names[position]].get_observation(), self.sensors[index], self.buffers[buffer][index]
            )

    def close_scene(self, scene: str) -> None:
        if scene in self.stages:
            self.stages.pop(scene).close()

    def bake(self, scene: str, settings: Fields) -> bytes | None:
        navmesh_settings = habitat_sim.NavMeshSettings()
        path = self.scratch_directory / "baked.navmesh"
        navmesh_settings.set_defaults()
        for name, value in settings.items():
            setattr(navmesh_settings, name, value)
        with open_stage(scene, []) as stage:
            succeeded = stage.recompute_navmesh(stage.pathfinder, navmesh_settings) and stage.pathfinder.save_nav_mesh(
                str(path)
            )
        return path.read_bytes() if succeeded else None

    def _configure_lighting(self, scene: Path) -> None:
        """Skip the image-based lighting that 0.3.x prepares at each load, for seconds on a CPU, if nothing uses it.

        Habitat reads this file from the working directory, and disables IBL if the configured image is missing.
        """
        os.chdir(self.scratch_directory)
        config = Path("data/default.pbr_config.json")
        config.parent.mkdir(exist_ok=True)
        config.unlink(missing_ok=True)
        if is_unlit(scene.parent / json.loads(scene.read_bytes())["render_asset"]):
            config.write_text('{"ibl_envmap_filename": "left-out-on-purpose-by-wayfare"}')

    def _load_navmesh(self, content: bytes) -> habitat_sim.PathFinder:
        path = self.scratch_directory / "loading.navmesh"
        pathfinder = habitat_sim.PathFinder()
        path.write_bytes(content)
        if not pathfinder.load_nav_mesh(str(path)):
            raise RuntimeError("habitat-sim cannot load the navmesh.")
        return pathfinder


def serve(channel: Channel, handler: RequestHandler) -> None:
    """Handle requests until the parent disconnects. An exception exits the process, and the parent reads the log."""
    while True:
        try:
            method, arguments = channel.receive()
        except (EOFError, ConnectionError):
            return
        reply = getattr(handler, method)(*arguments)
        handler.current_slot[0] = -1
        channel.send(reply)


def main() -> None:
    """Run the worker. The argument is a scratch directory."""
    try:
        channel = runpy.run_path(str(Path(__file__).parents[2] / "transport.py"))["connect_to_parent"]()
        serve(channel, RequestHandler(channel.shared_memory, Path(sys.argv[1])))
    finally:
        shutil.rmtree(sys.argv[1], ignore_errors=True)


if __name__ == "__main__":
    main()
