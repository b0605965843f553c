"""Executes the motions that an action id alone does not describe: parametrized moves and noisy steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from wayfare.actions import FORWARD, RIGHT, ParametrizedMove, Teleport, Velocity, Waypoint
from wayfare.envs.noise_actuation import ActuationNoise
from wayfare.sim.simulator import Simulator


@dataclass(slots=True)
class MoveLog:
    """The arguments of an episode's parametrized moves by action index, as the fields of `Record` store them."""

    waypoints: dict[int, tuple[float, float]] = field(default_factory=dict)
    velocities: dict[int, tuple[float, float, float]] = field(default_factory=dict)
    teleports: dict[int, tuple[float, float, float, float]] = field(default_factory=dict)

    def copy(self) -> "MoveLog":
        """Return an independent copy."""
        return MoveLog(dict(self.waypoints), dict(self.velocities), dict(self.teleports))


def execute_moves(
    simulator: Simulator, moves: Mapping[int, ParametrizedMove], action_counts: np.ndarray, logs: Sequence[MoveLog]
) -> None:
    """Execute and log parsed moves. `moves`, `action_counts` and `logs` are indexed by slot."""
    waypoints: dict[int, tuple[float, ...]] = {}
    motions: dict[int, tuple[float, ...]] = {}
    poses: dict[int, tuple[float, ...]] = {}
    for slot, move in moves.items():
        index = action_counts.item(slot)
        match move:
            case Waypoint(r, theta):
                logs[slot].waypoints[index] = (r, theta)
                waypoints[slot] = (r, theta)
            case Velocity(linear, angular, float(duration)):
                logs[slot].velocities[index] = (linear, angular, duration)
                motions[slot] = (linear * duration, 0.0, angular * duration)
            case Teleport((x, y, z), yaw):
                pose = (x, y, z, simulator.states["yaw"].item(slot) if yaw is None else yaw)
                logs[slot].teleports[index] = pose
                poses[slot] = pose
    for rows, apply_rows in (
        (waypoints, simulator.move_to_waypoints),
        (motions, simulator.move_relative),
        (poses, simulator.teleport),
    ):
        if rows:
            apply_rows(np.array(list(rows)), np.array(list(rows.values())))


def step_with_noise(
    simulator: Simulator,
    noise: ActuationNoise,
    slots: np.ndarray,
    action_ids: np.ndarray,
    seeds: Sequence[int],
    action_counts: np.ndarray,
) -> None:
    """Like `Simulator.step`, with noise on forward steps and turns. `seeds` and `action_counts` are indexed by slot."""
    is_noisy = (action_ids >= FORWARD) & (action_ids <= RIGHT)
    noisy_slots = slots[is_noisy]
    if len(noisy_slots) < len(slots):
        simulator.step(slots[~is_noisy], action_ids[~is_noisy])
    if len(noisy_slots):
        noisy_seeds = [seeds[slot] for slot in noisy_slots.tolist()]
        motions = noise.sample_motions(noisy_seeds, action_counts[noisy_slots], action_ids[is_noisy])
        simulator.move_relative(noisy_slots, motions)
