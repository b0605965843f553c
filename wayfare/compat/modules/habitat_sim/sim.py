"""The simulator's scene, navmesh and clock."""

from __future__ import annotations

import functools
import math
import os
from dataclasses import asdict, dataclass
from typing import Any

from _wayfare_support import UnsupportedObject, raise_unsupported

from ._engine import VERSION, call_engine, print_notice
from ._pathfinder import NavMeshSettings, PathFinder
from .scene import SceneGraph, SemanticScene

_UNSUPPORTED_OPTIONS = {
    "enable_hbao": "ambient occlusion",
    "enable_gfx_replay_save": "replay recording",
    "scene_light_setup": "lighting",
}
_UNSUPPORTED_MEMBERS = {
    "physics": (
        "add_object", "add_object_by_handle", "cast_ray", "contact_test", "create_rigid_constraint",
        "get_existing_object_ids", "get_gravity", "get_physics_contact_points", "perform_discrete_collision_detection",
        "set_gravity", "set_stage_is_collidable",
    ),
    "lighting": ("get_light_setup", "get_current_light_setup", "set_light_setup"),
    "replay recording": ("gfx_replay_manager",),
    "asset metadata": ("metadata_mediator", "get_stage_initialization_template", "get_stage_template_manager"),
    "debug drawing": ("add_trajectory_object", "add_gradient_trajectory_object", "get_debug_line_render"),
    "asynchronous rendering": ("start_async_render", "start_async_render_and_step_physics"),
    "OpenGL access": ("renderer",),
}  # fmt: skip


@dataclass
class SimulatorConfiguration:
    scene_id: str = "NONE"
    scene_dataset_config_file: str = "default"
    random_seed: int = 0
    default_agent_id: int = 0
    gpu_device_id: int = 0
    allow_sliding: bool = True
    navmesh_settings: NavMeshSettings | None = None
    # Setting one of these raises an error when the simulator is created.
    enable_hbao: bool = False
    enable_gfx_replay_save: bool = False
    scene_light_setup: str = "no_lights"
    # These cannot change a result in a static scene.
    enable_physics: bool = False
    physics_config_file: str = "data/default.physics_config.json"
    create_renderer: bool = True
    frustum_culling: bool = True
    leave_context_with_background_renderer: bool = False
    load_semantic_mesh: bool = True
    force_separate_semantic_scene_graph: bool = False
    requires_textures: bool = True
    override_scene_light_defaults: bool = False
    use_semantic_textures: bool = True


class SimulatorBackend:
    """The part of `Simulator` that does not involve agents."""

    _scene_key: list | None = None
    """The scene's absolute path and its dataset config's, or None if there is no scene."""

    def _open_scene(self, config: SimulatorConfiguration, has_sensors: bool, height: float, radius: float) -> None:
        for name, feature in _UNSUPPORTED_OPTIONS.items():
            if getattr(config, name) != getattr(SimulatorConfiguration, name):
                raise_unsupported(f"SimulatorConfiguration.{name} = {getattr(config, name)!r}", feature)
        if not config.use_semantic_textures:
            raise_unsupported("SimulatorConfiguration.use_semantic_textures = False", "a choice of semantic source")
        self._close_scene()
        self.gpu_device = int(config.gpu_device_id)
        self.active_dataset = config.scene_dataset_config_file
        self.curr_scene_name = os.path.basename(config.scene_id).split(".")[0]  # noqa: PTH119
        if str(config.scene_id).upper() == "NONE":
            return
        dataset_config = None if self.active_dataset in ("", "default") else os.path.abspath(self.active_dataset)  # noqa: PTH100
        self._scene_key = [os.path.abspath(config.scene_id), dataset_config]  # noqa: PTH100
        navmesh_path = call_engine("open_scene", self._scene_key, has_sensors)["navmesh"]
        if navmesh_path:
            with open(navmesh_path, "rb") as stream:  # noqa: PTH123
                self.pathfinder._load_content(stream.read(), navmesh_path)
        settings = self._select_rebake_settings(config, has_sensors, height, radius)
        if settings:
            self.recompute_navmesh(self.pathfinder, settings)
        if not self.pathfinder.is_loaded:
            _print_notice_once(f"{config.scene_id} has no navmesh, so agents do not collide.")

    def _select_rebake_settings(
        self, config: SimulatorConfiguration, has_sensors: bool, height: float, radius: float
    ) -> NavMeshSettings | None:
        """Return the settings with which this release of habitat-sim replaces the navmesh at load, if it does."""
        body_settings = NavMeshSettings(agent_height=height, agent_radius=radius)
        if VERSION < (0, 2, 2):
            return None if body_settings == NavMeshSettings() else body_settings
        if VERSION < (0, 2, 5) and not (has_sensors or self.pathfinder.is_loaded):
            return None
        settings = body_settings if VERSION < (0, 2, 5) else config.navmesh_settings
        return None if settings == self.pathfinder.nav_mesh_settings else settings

    def _close_scene(self) -> None:
        self.pathfinder = PathFinder()
        self._scene_key = None
        self._scene_graph = SceneGraph()
        self._semantic_scene: SemanticScene | None = None
        self._world_time = 0.0

    def recompute_navmesh(
        self, pathfinder: PathFinder, navmesh_settings: NavMeshSettings, include_static_objects: bool = False
    ) -> bool:
        """Give `pathfinder` a navmesh with these settings: a matching `X.*.navmesh` file, or a cached bake."""
        if self._scene_key is None:
            return False
        defaults = asdict(NavMeshSettings())
        del defaults["include_static_objects"]  # A scene has no objects.
        fields = {name: type(default)(getattr(navmesh_settings, name)) for name, default in defaults.items()}
        content, path = call_engine("bake_navmesh", self._scene_key, fields)
        pathfinder._load_content(content, path or f"the navmesh of {self._scene_key[0]}")
        changes = [
            f"{name}={value:g}"
            for name, value in fields.items()
            if not math.isclose(value, defaults[name], rel_tol=1e-5)
        ]
        source = f"read from {path}" if path else "rebaked by Wayfare, and may differ from Habitat's bake"
        _print_notice_once(
            f"the navmesh of {self.curr_scene_name} for {', '.join(changes) or 'default settings'} is {source}."
        )
        return True

    @property
    def semantic_scene(self) -> SemanticScene:
        if self._semantic_scene is None:
            description = call_engine("describe_semantics", self._scene_key) if self._scene_key else None
            self._semantic_scene = SemanticScene(description)
        return self._semantic_scene

    @property
    def navmesh_visualization(self) -> bool:
        return False

    @navmesh_visualization.setter
    def navmesh_visualization(self, is_enabled: bool) -> None:
        if is_enabled:
            raise_unsupported("Simulator.navmesh_visualization", "debug drawing")

    def get_active_scene_graph(self) -> SceneGraph:
        return self._scene_graph

    def step_world(self, dt: float = 1 / 60) -> float:
        """Advance the clock. Nothing else moves, because a scene has no objects."""
        self._world_time += dt
        return self._world_time

    def step_physics(self, dt: float, scene_id: int = 0) -> None:
        self.step_world(dt)

    def get_world_time(self) -> float:
        return self._world_time

    def get_object_template_manager(self) -> Any:
        return UnsupportedObject("The object template manager", "physics")

    def get_rigid_object_manager(self) -> Any:
        return UnsupportedObject("The rigid object manager", "physics")

    def get_articulated_object_manager(self) -> Any:
        return UnsupportedObject("The articulated object manager", "physics")


_print_notice_once = functools.lru_cache(None)(print_notice)

for _feature, _names in _UNSUPPORTED_MEMBERS.items():
    for _name in _names:
        setattr(SimulatorBackend, _name, UnsupportedObject(f"Simulator.{_name}", _feature))
