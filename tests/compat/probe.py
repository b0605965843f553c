"""Exercises habitat-sim's interface without habitat-lab: `python probe.py SCENE OUTPUT.npz`.

`probe-0.3.3.npz` is this script's output for scan_small under the real habitat-sim 0.3.3.
"""

import sys

import habitat_sim
import magnum as mn
import numpy as np
from habitat_sim.utils import common

results = {}


def create_spec(uuid, sensor_type, spec_class=habitat_sim.CameraSensorSpec, **fields):
    spec = spec_class()
    defaults = {"uuid": uuid, "sensor_type": getattr(habitat_sim.SensorType, sensor_type), "resolution": [48, 64]}
    for name, value in {**defaults, **fields}.items():
        setattr(spec, name, value)
    return spec


def flatten_pose(pose):
    return [*pose.position, *common.quat_to_coeffs(pose.rotation)]


def probe_pathfinder(pathfinder):
    pathfinder.seed(3)
    points = [pathfinder.get_random_navigable_point() for _ in range(20)]
    results["random_points"] = [*points, pathfinder.get_random_navigable_point(island_index=0)]
    results["bounds"] = pathfinder.get_bounds()
    results["area"] = [pathfinder.navigable_area, pathfinder.island_area(0), pathfinder.num_islands]
    results["topdown"] = pathfinder.get_topdown_view(0.2, points[0][1])
    goals = habitat_sim.MultiGoalShortestPath()
    goals.requested_ends = [*points[10:], mn.Vector3(99, 99, 99)]
    for start, end in ((points[index], points[index + 10]) for index in range(10)):
        path = habitat_sim.ShortestPath()
        path.requested_start = goals.requested_start = start
        path.requested_end = end
        hit = pathfinder.closest_obstacle_surface_point(start)
        values = {
            "paths": [pathfinder.find_path(path), path.geodesic_distance, len(path.points)],
            "goals": [pathfinder.find_path(goals), goals.geodesic_distance, goals.closest_end_point_index],
            "steps": [pathfinder.try_step(start, end), pathfinder.try_step_no_sliding(start, end)],
            "snaps": [pathfinder.snap_point(start + mn.Vector3(0.4)), pathfinder.snap_point(start, island_index=0)],
            "islands": [pathfinder.get_island(start), pathfinder.island_radius(start), pathfinder.is_navigable(start)],
            "obstacles": [*hit.hit_pos, *hit.hit_normal, pathfinder.distance_to_closest_obstacle(start)],
        }
        for name, value in values.items():
            results.setdefault(name, []).append(value)
    return points


def probe_motion(simulator, goal):
    agent = simulator.get_agent(0)
    follower = simulator.make_greedy_follower(stop_key="stop")
    results["follower_plan"] = plan = follower.find_path(goal)
    results["follower_actions"] = []
    results["exact_poses"] = []
    for index in range(len(plan) + 60):
        action = follower.next_action_along(goal) if index < len(plan) else "stop"
        results["follower_actions"].append(action)
        collided = agent.act(action if action != "stop" else "move_forward" if index % 5 else "turn_left")
        results["exact_poses"].append([*flatten_pose(agent.get_state()), collided])
    for action in ("look_down", "look_down", "look_up", "move_left", "move_up", "rotate_sensor_clockwise"):
        agent.act(action)
        results[f"sensors_after_{action}"] = [
            flatten_pose(pose) for _, pose in sorted(agent.state.sensor_states.items())
        ]


def probe_math():
    rotation = mn.Quaternion.rotation(mn.Deg(200), mn.Vector3(1, 2, 3).normalized())
    matrix = mn.Matrix4.from_(rotation.to_matrix(), mn.Vector3(1, 2, 3)) @ mn.Matrix4.rotation_x(mn.Rad(0.3))
    control = habitat_sim.physics.VelocityControl()
    control.controlling_lin_vel = control.controlling_ang_vel = control.lin_vel_is_local = control.ang_vel_is_local = (
        True
    )
    control.linear_velocity = np.array([0, 0, -0.7])
    control.angular_velocity = np.array([0, 0.4, 0])
    state = control.integrate_transform(0.5, habitat_sim.RigidState(rotation, np.array([1.0, 0, 2])))
    results["velocity"] = [*state.translation, *state.rotation.vector, state.rotation.scalar]
    results["matrices"] = [matrix, matrix.inverted(), mn.Matrix4.look_at(matrix.translation, mn.Vector3(), matrix.up)]
    results["vectors"] = [
        matrix.transform_point(mn.Vector3(3, 1, 2)),
        matrix[1].xyz,
        mn.Quaternion.from_matrix(matrix.rotation()).vector,
        rotation.axis() * float(rotation.angle()),
        common.quat_from_two_vectors(np.array([1.0, 2, 0]), np.array([0.0, 1, 3])).imag,
        common.quat_rotate_vector(common.quat_from_magnum(rotation), habitat_sim.geo.FRONT),
    ]
    results["palette"] = common.d3_40_colors_rgb


def probe_semantics(scene):
    items = [*scene.objects, *scene.regions]
    results["ids"] = [item.id for item in (*items, *scene.levels)]
    results["categories"] = [f"{item.category.name()} {item.category.index()}" for item in items]
    results["raw_categories"] = [f"{item.category.name('raw')} {item.category.index('raw')}" for item in scene.objects]
    results["boxes"] = [[item.aabb.min, item.aabb.max] for item in (*items, *scene.levels)]
    results["oriented_boxes"] = [[item.obb.center, item.obb.sizes] for item in scene.objects]


def main():
    config = habitat_sim.SimulatorConfiguration()
    config.scene_id = sys.argv[1]
    config.gpu_device_id = -1
    config.random_seed = 5
    agent_config = habitat_sim.agent.AgentConfiguration()
    agent_config.sensor_specifications = [
        create_spec("rgb", "COLOR"),
        create_spec("depth", "DEPTH"),
        create_spec("far_depth", "DEPTH", far=2.0),
        create_spec(
            "mounted_depth",
            "DEPTH",
            hfov=70,
            position=mn.Vector3(0.1, 1.0, -0.2),
            orientation=mn.Vector3(-0.3, 1.0, 0.2),
        ),
        create_spec("downward_depth", "DEPTH", orientation=mn.Vector3(-np.pi / 2, 0.5, 0)),
        create_spec("panorama_depth", "DEPTH", habitat_sim.EquirectangularSensorSpec),
    ]
    for name in ("look_down", "look_up", "move_left", "move_up", "rotate_sensor_clockwise"):
        amount = 0.1 if name.startswith("move") else 30
        agent_config.action_space[name] = habitat_sim.ActionSpec(name, habitat_sim.ActuationSpec(amount))
    with habitat_sim.Simulator(habitat_sim.Configuration(config, [agent_config])) as simulator:
        results["initial_pose"] = flatten_pose(simulator.get_agent(0).state)
        points = probe_pathfinder(simulator.pathfinder)
        simulator.initialize_agent(0, habitat_sim.AgentState(np.array(points[0]), [0, 0.6, 0, 0.8]))
        results.update({f"frame_{uuid}": frame.copy() for uuid, frame in simulator.reset().items()})
        results["projection"] = simulator.get_agent(0)._sensors["mounted_depth"].render_camera.projection_matrix
        probe_motion(simulator, points[10])
        probe_semantics(simulator.semantic_scene)
    probe_math()
    np.savez_compressed(sys.argv[2], **{name: np.array(value) for name, value in results.items()})


main()
