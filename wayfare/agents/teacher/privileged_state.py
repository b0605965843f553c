"""The teacher's privileged state: ground-truth object positions and navmesh paths."""

import math
from collections.abc import Generator, Iterator

import numpy as np

from wayfare.actions import FORWARD, LEFT, RIGHT
from wayfare.agents.base import ImageArray
from wayfare.envs import Environment
from wayfare.envs.observations import to_numpy
from wayfare.geometry.body_frame import from_body, get_forward_sensor
from wayfare.language.scene_facts import SceneFacts, SceneObject
from wayfare.npc.answers import compute_visible_fraction
from wayfare.sim import Camera
from wayfare.sim.angles import wrap_angle
from wayfare.sim.navmesh.greedy import GreedyFollower
from wayfare.sim.polylines import interpolate_points

MAX_RECOGNITION_DISTANCE = 5.0
"""The distance in meters beyond which an object does not count as observed."""
FLOOR_CHANGE_THRESHOLD = 1.0
"""The height difference in meters at which two positions are on different floors."""
_MOVES = (FORWARD, LEFT, RIGHT)
_ARRIVAL_RADIUS = 0.2
_DEFAULT_HALF_EXTENT = 0.4
"""The half extent in meters of the box assumed for a target without bounds."""
_VIEWPOINT_RANGE = 1.2
"""The distance in meters within which a viewpoint belongs to a box, beyond the nearest viewpoint's distance."""
_STOP_MARGIN = 0.4
"""The radius in meters around the stop position that should contain viewpoints, so that a nearby stop succeeds."""
_MAX_STOP_CANDIDATES = 400
_STAIRS_LOOKAHEAD = 3.0


class PrivilegedState:
    """Ground-truth queries for one slot's episode. Points are in the world frame; boxes are [2, 3] min and max."""

    def __init__(self, env: Environment, slot: int, facts: SceneFacts) -> None:
        self._env = env
        self._slot = slot
        self._body = env.task.body
        self.navmesh = env.navmesh(slot)
        episode = env.episodes[slot]
        self.start = self.pose
        self._goals = np.array(episode.goals)
        targets = {target.id: target for target in episode.targets or []}
        self.targets = [
            np.array(target.bounds)
            if target.bounds
            else facts.objects[key].bounds
            if key in facts.objects
            else np.add(target.position, [[-_DEFAULT_HALF_EXTENT], [_DEFAULT_HALF_EXTENT]])
            for key, target in targets.items()
        ]
        categories = {facts.objects[key].category for key in targets if key in facts.objects}
        self.same_category_objects: list[SceneObject] = [
            other for other in facts.objects.values() if other.category in categories and other.id not in targets
        ]
        """The other objects of the targets' category."""
        self._sensor = get_forward_sensor(env.task, "depth")
        camera = self._sensor.camera
        # An odd stride keeps the pixel centers, and therefore their rays.
        self._stride = max(
            k for k in (1, 3, 5) if k == 1 or (camera.width % k == camera.height % k == 0 and camera.width >= 96 * k)
        )
        self._camera = Camera(camera.width // self._stride, camera.height // self._stride, camera.hfov)

    @property
    def pose(self) -> np.ndarray:
        """[5]: the base's x, y, z, yaw and pitch."""
        return self._env.get_trajectory(self._slot)["pose"][-1].astype(float)

    @property
    def distance(self) -> float:
        """The geodesic distance in meters to the nearest goal viewpoint."""
        return float(self._env.status["distance"][self._slot])

    def find_nearest_goal(self) -> np.ndarray:
        """Return the geodesically nearest goal viewpoint, which is also the target of the oracle's directions."""
        return np.array(self._env.find_nearest_goal(self._slot))

    def update_depth(self, frame: ImageArray) -> None:
        """Store the latest depth observation, subsampled and in meters, and the camera pose."""
        depth_range = self._sensor.depth_range
        offset = self._stride // 2
        depth = to_numpy(frame[offset :: self._stride, offset :: self._stride, 0])
        self._depth = (
            depth_range.low + depth * (depth_range.high - depth_range.low) if depth_range.normalize else depth.copy()
        )
        self._depth[(self._depth < depth_range.low + 1e-3) | (self._depth > depth_range.high - 1e-3)] = 0
        self._camera_pose = self._sensor.compute_camera_poses(self.pose)

    def compute_box_distance(self, box: np.ndarray) -> float:
        """Return the distance in meters from the camera to `box`."""
        return math.dist(self._camera_pose[:3], self._camera_pose[:3].clip(*box))

    def compute_box_bearing(self, box: np.ndarray) -> float:
        """Return the angle in radians from the camera's heading to the center of `box`, positive to the left."""
        x, _, z = (box[0] + box[1]) / 2 - self._camera_pose[:3]
        return wrap_angle(math.atan2(-x, -z) - self._camera_pose[3])

    def compute_box_visibility(self, box: np.ndarray) -> float:
        """Return the fraction of the image that `box` covers, as the oracle measures it; 0 if it is too distant."""
        return (
            compute_visible_fraction(self._depth, self._camera, self._camera_pose, box)
            if self.compute_box_distance(box) < MAX_RECOGNITION_DISTANCE
            else 0.0
        )

    def plan_turns_toward(self, box: np.ndarray) -> list[int]:
        """Return the turn actions that face `box`."""
        turn_count = round(math.degrees(self.compute_box_bearing(box)) / self._body.turn)
        return [LEFT if turn_count > 0 else RIGHT] * abs(turn_count)

    def snap_to_navmesh(self, points: np.ndarray) -> np.ndarray:
        """Transform `points` [..., 3] from the GPS frame to the world frame, and snap them to the navmesh."""
        return self.navmesh.snap(from_body(points, self.start))

    def compute_geodesic_distance(self, position: np.ndarray) -> float:
        """Return the geodesic distance in meters to `position`, or inf if it is unreachable."""
        return float(self.navmesh.distance(self.pose[:3], position)) if np.isfinite(position).all() else math.inf

    def find_stop_position(self, box: np.ndarray) -> np.ndarray:
        """Return a nearby viewpoint of the target `box` that is surrounded by other viewpoints."""
        distances = np.linalg.norm(self._goals - self._goals.clip(*box), axis=1)
        viewpoints = self._goals[distances <= distances.min() + _VIEWPOINT_RANGE]
        viewpoints = viewpoints[
            np.linalg.norm(viewpoints - self.pose[:3], axis=1).argsort(kind="stable")[:_MAX_STOP_CANDIDATES]
        ]
        lengths = self.navmesh.distance(self.pose[:3], viewpoints)
        if not np.isfinite(lengths).any():
            return self.find_nearest_goal()
        is_near = lengths <= lengths.min() + 2
        viewpoints = viewpoints[is_near]
        lengths = lengths[is_near]
        neighbor_counts = (np.square(viewpoints[:, None] - viewpoints).sum(2) < _STOP_MARGIN**2).sum(1)
        return viewpoints[(lengths - 4 * neighbor_counts / neighbor_counts.max()).argmin()]

    def is_approaching_stairs(self, goal: np.ndarray) -> bool:
        """Return whether `goal` is on another floor and the shortest path to it is about to change height."""
        base_position = self.pose[:3]
        if abs(goal[1] - base_position[1]) < FLOOR_CHANGE_THRESHOLD:
            return False
        corners = self.navmesh.path(base_position, goal)
        if len(corners) < 2:
            return False
        lookahead_point = self.navmesh.snap(interpolate_points(corners, _STAIRS_LOOKAHEAD))
        return bool(abs(lookahead_point[1] - base_position[1]) > FLOOR_CHANGE_THRESHOLD / 3)

    def move_to(self, position: np.ndarray) -> Generator[int, None, None]:
        """Yield the greedy follower's moves to `position`, up to a limit proportional to the path length."""
        length = self.compute_geodesic_distance(position)
        if length == math.inf:
            return
        follower = GreedyFollower(self.navmesh, self._body, position, _ARRIVAL_RADIUS)
        for _ in range(int(2.5 * length / self._body.step + 270 / self._body.turn)):
            action = follower.act(self.pose)
            if action not in _MOVES:
                return
            yield action

    def iter_expert_actions(self) -> Iterator[int]:
        """Yield the expert's moves until STOP would succeed. The expert recovers where the greedy follower is stuck."""
        while (action := int(self._env.expert([self._slot])[0])) in _MOVES:
            yield action
