"""Drive the vlm agent with a scripted model whose replies are derived from the shortest path.

    python benchmarks/vlm_agent_expert.py --data DATA

It walks by pixel goals. It uses ↑ only where no point of the path is in view, such as for the last metre, so the table
gives the share of steps that were taken towards a pixel.
"""

import contextlib
import math
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tyro

from wayfare.actions import FORWARD, LEFT, LOOK_DOWN, RIGHT, STOP
from wayfare.agents.vlm import Lens, Pixel, Prompter, VlmAgentConfig, to_body
from wayfare.agents.vlm.agent import VlmAgent
from wayfare.envs import EnvConfig, Environment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.geometry.body_frame import get_sensor
from wayfare.models.vlm import Turn, Vlm
from wayfare.runs.rollout import Rollout
from wayfare.sim import render
from wayfare.tasks import Episode, Record

HORIZON = 4.0
SPACING = 0.1
"""Metres of the path that are pointed at, and between its samples."""
DISCRETE_ACTION_RANGE = 0.8
"""Metres from the goal within which the expert's own moves are spelt out."""


class ExpertModel(Vlm):
    """Knows the environment, which the agent does not. All that passes between them is text."""

    env: Environment

    def __init__(self, config: VlmAgentConfig, mirrored: bool) -> None:
        self.config = config
        self.mirrored = mirrored

    def attach_environment(self, env: Environment) -> None:
        self.env = env
        self.prompter = Prompter(env.task, self.config)
        self.lens = Lens(env.task)

    def reply(self, chats: Sequence[tuple[Hashable, Sequence[Turn]]]) -> list[Future[str]]:
        futures: list[Future[str]] = [Future() for _ in chats]
        for future, (slot, _) in zip(futures, chats, strict=True):
            future.set_result(self.prompter.build_reply_turn(self.choose_command(slot)).parts[0])
        return futures

    def get_usage(self) -> dict[str, int]:
        return {}

    def close(self) -> None:
        pass

    def choose_command(self, slot: Any) -> Pixel | list[int]:
        env = self.env
        pose = self.env.get_trajectory(slot)["pose"][-1]
        if env.status["distance"][slot] < DISCRETE_ACTION_RANGE:
            return self.get_expert_action(slot)
        corners = env.navmesh(slot).path(pose[:3], env.find_nearest_goal(slot))
        lengths = np.append(0, np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum())
        arc_lengths = np.arange(min(lengths[-1], HORIZON), 0.3, -SPACING)
        # Between its corners a path may cut under or over a flight of stairs.
        points = env.navmesh(slot).snap(np.column_stack([np.interp(arc_lengths, lengths, axis) for axis in corners.T]))
        body_points = to_body(points, pose)
        sensor = get_sensor(env.task, "depth")
        pitch = -math.radians(self.prompter.look_down_degrees)
        scene = env.scene_cache.get_scene(env.scene_paths[env.episodes[slot].scene])
        view = [pose[0], pose[1] + sensor.height, pose[2], pose[3], pitch]
        depth = render(scene, sensor.camera, [view], outputs=["depth"], depth_range=sensor.depth_range).depth[0]
        pixels = self.lens.aim(body_points, depth[..., None], pitch)
        if len(pixels := pixels[pixels[:, 0] >= 0]):
            u, v = pixels[0].tolist()
            return (
                Pixel(self.prompter.camera.width - 1 - u if self.mirrored else u, v)
                if abs(pose[4] - pitch) < 0.01
                else [LOOK_DOWN]
            )
        return self.get_expert_action(slot)

    def get_expert_action(self, slot: int) -> list[int]:
        action = int(self.env.expert([slot])[0])
        return [action if action in (FORWARD, LEFT, RIGHT) else STOP]


def run_episodes(
    config: EnvConfig,
    vlm: VlmAgentConfig,
    mirrored: bool = False,
    episode_filter: Callable[[Episode], bool] | None = None,
) -> tuple[list[Record], dict[str, int]]:
    """Run the episodes that `episode_filter` accepts. Return their records, and the agent's counts."""
    task = replace(build_task(config), expert_route="shortest")
    dataset = build_dataset(config, task)
    model = ExpertModel(vlm, mirrored)
    agent = VlmAgent(vlm, model)
    routes = {(episode.scene, episode.route or episode.key): episode for episode in dataset.episodes}
    with contextlib.closing(agent), Environment(task, dataset, 4, agent.sensors) as env:
        model.attach_environment(env)
        return list(
            Rollout(env, agent).run((episode, 0) for episode in filter(episode_filter, routes.values()))
        ), agent.usage()


def has_stairs(record: Record) -> bool:
    return bool(np.abs(np.array(record.episode.goals)[:, 1] - record.episode.start_position[1]).min() > 1)


def compute_pixel_step_fraction(records: list[Record]) -> float:
    """Return the share of forward steps that were taken towards a pixel goal."""
    steps = sum((record.actions == FORWARD).sum() for record in records)
    return 1 - sum("↑" in extras["words"] for record in records for extras in record.extras.values()) / steps


def main(
    data: Path,
    tasks: tuple[str, ...] = ("r2r-ce", "r2r-ce-internnav", "rxr-ce", "iign", "objectnav"),
    followers: tuple[str, ...] = ("map", "navmesh"),
    limit: int | None = None,
    resolution: tuple[int, int] | None = None,
    mirrored: bool = False,
) -> None:
    """`resolution` replaces that of the 640 by 480 cameras. `mirrored` is a control, which flips each pixel."""
    for task in tasks:
        config = EnvConfig(task=task, data=data, limit=limit, resolution=None if task == "r2r-ce" else resolution)
        for follower in followers:
            records, counts = run_episodes(config, VlmAgentConfig(follower=follower), mirrored)
            sr, spl = (np.mean([record.metrics[name] for record in records]) for name in ("sr", "spl"))
            stairs = [record.metrics["sr"] for record in records if has_stairs(record)]
            print(
                f"{task:17} {follower:8} {len(records)} episodes  SR {sr:.3f}  SPL {spl:.3f}  "
                f"stairs {sum(stairs):.0f}/{len(stairs)}  "
                f"steps by pixel {compute_pixel_step_fraction(records):.0%}  {counts}",
                *(f"failed: {record.episode.key}" for record in records if not record.metrics["sr"]),
                flush=True,
            )


if __name__ == "__main__":
    tyro.cli(main)
