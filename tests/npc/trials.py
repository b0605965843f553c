"""Evaluates the oracle against independent ground truth. Used by the tests and by benchmarks/oracle.py."""

import itertools
import json
import math
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from wayfare.actions import FORWARD, LEFT, RIGHT, STOP, Ask
from wayfare.envs import EnvConfig, Environment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.language.landmarks import Landmark
from wayfare.language.route_segments import segment_route
from wayfare.npc import SceneFacts
from wayfare.sim import Camera, render

STEP = 0.25
TURN = 30
SEGMENT_PATTERN = r"(?:(left|right) about (\d+) degrees[^.]*?)?([\d.]+) meter"


def read_labeled_questions():
    """Return (kind, question) pairs."""
    pairs = []
    for line in Path(__file__).with_name("questions.txt").read_text().splitlines():
        if line.startswith("["):
            kind = line.strip("[]")
        elif not line.startswith("#"):
            pairs.append((kind, line))
    return pairs


class DirectionFollower:
    """An agent without sensors that follows route answers by dead reckoning."""

    sensors = ()

    def reset(self):
        self.plan = []
        self.has_asked = False

    def act(self, observation):
        if self.has_asked:
            self.plan = self.parse_answer(observation["answer"])
        self.has_asked = not self.plan
        return Ask("Which way should I go?") if self.has_asked else self.plan.pop(0)

    @staticmethod
    def parse_answer(answer):
        actions = []
        heading = 0
        facing = 0
        aim = 0j
        position = 0j
        for side, degrees, meters in re.findall(SEGMENT_PATTERN, answer):
            heading += int(degrees or 0) * (1 if side == "left" else -1)
            start = aim
            along = np.exp(1j * math.radians(heading))
            aim += float(meters) * along
            # Turns are multiples of 30 degrees, so the agent zigzags along the described line.
            while (progress := ((position - start) / along).real) < float(meters) - STEP / 2:
                target_heading = math.degrees(np.angle(start + (progress + 0.6) * along - position))
                turns = round(((target_heading - facing + 180) % 360 - 180) / TURN)
                actions += [LEFT if turns > 0 else RIGHT] * abs(turns) + [FORWARD]
                facing += turns * TURN
                position += STEP * np.exp(1j * math.radians(facing))
        if not actions or "next to it" in answer:
            actions.append(STOP)
        return actions


def open_iign(data, **settings):
    config = EnvConfig(task="iign", data=data, dialog_budget=1000, **settings)
    task = build_task(config)
    return Environment(task, build_dataset(config, task), sensors=(), oracle=config.oracle)


def ask_oracle(env, question):
    env.step([0], [Ask(question)])
    return env.observe([0])["answer"][0]


def reset_at_pose(env, episode, position, yaw):
    rotation = (0, math.sin(yaw / 2), 0, math.cos(yaw / 2))
    env.reset([0], [replace(episode, start_position=tuple(position), start_rotation=rotation)])


def run_attribute_trial(env):
    """Count the answers that do and do not contain the values in the summary's JSON."""
    counts = Counter()
    for episode in env.dataset.episodes:
        directory = env.dataset.summary_folders[episode.scan]
        objects, rooms = (json.loads((directory / f"{name}_dict.json").read_text()) for name in ("object", "region"))
        target = objects[episode.targets[0].id]
        description = target["unique_description"]
        expected = {
            "What color is it?": [description["color"]],
            "What is it made of?": [description["material"]],
            "What texture does it have?": [description["texture"]],
            "What shape is it?": [description["shape"]],
            "How is it placed?": [description["placement"]],
            "Which room is it in?": [rooms[target["scope"]][0]["name"].replace("stairs", "stairwell")],
            "What is near it?": [
                objects[key]["unique_description"]["fine grained category"] for key in target["nearby_objects"]
            ],
            "Describe it.": list(description.values()),
        }
        env.reset([0], [episode])
        for question, values in expected.items():
            answer = ask_oracle(env, question)
            counts["right" if all(value in answer for value in values) else "wrong"] += 1
    return counts


def _render_semantic(env, episode, positions, yaws, pitch, camera):
    scene = env.scene_cache.get_scene(env.scene_paths[episode.scene])
    poses = [(x, y + 1.25, z, yaw, pitch) for (x, y, z), yaw in zip(positions, yaws, strict=True)]
    return render(scene, camera, np.array(poses), outputs=("semantic",)).semantic


def _parse_semantic_id(key):
    return int(key.rpartition("_")[2])


def run_visibility_trial(env, poses_per_episode, rng):
    """Compare visibility answers near each target with the semantic image."""
    counts = Counter()
    camera = env.task.sensors[0].camera
    for episode in env.dataset.episodes:
        env.reset([0], [episode])
        target = episode.targets[0]
        points = env.navmesh(0).sample(2000, rng)
        for position in points[np.linalg.norm(points - target.position, axis=1) < 4.5][:poses_per_episode]:
            x, _, z = target.position - position
            yaw = math.atan2(-x, -z) + rng.normal(0, 0.7)
            look_down_count = int(rng.integers(3))
            reset_at_pose(env, episode, position, yaw)
            for _ in range(look_down_count):
                env.step([0], [5])
            pixels = _render_semantic(
                env, episode, [position], [yaw], math.radians(-15 * look_down_count), camera
            ) == _parse_semantic_id(target.id)
            is_near = env.status["distance"][0] < 3
            is_yes = ask_oracle(env, "Is this the one?").startswith("Yes")
            # Below 0.1% of the image, either answer is accepted.
            is_wrong = not (is_near and pixels.any()) if is_yes else is_near and pixels.mean() > 0.001
            counts[f"{'wrong' if is_wrong else 'right'} {'yes' if is_yes else 'no'}"] += 1
    return counts


def run_landmark_trial(env):
    """Count the route landmarks that appear on the stated side in semantic images along their segments."""
    counts = Counter()
    camera = Camera(128, 96, 90)
    for episode in env.dataset.episodes:
        env.reset([0], [episode])
        facts = SceneFacts.load(env.dataset.summary_folders[episode.scan])
        mesh = env.navmesh(0)
        path = mesh.path(episode.start_position, env.find_nearest_goal(0))
        route = segment_route(path, 0, facts, mesh, tolerance=0.55)
        for (start, end), segment in zip(
            itertools.pairwise([path[0], *(segment.end for segment in route.segments)]), route.segments, strict=True
        ):
            landmarks = [event for event in segment.events if isinstance(event, Landmark)]
            if landmarks:
                positions = np.linspace(start, end, math.ceil(segment.length / 0.4) + 1)
                frames = _render_semantic(
                    env, episode, positions, [math.atan2(*(start - end)[::2])] * len(positions), 0, camera
                )
            for landmark in landmarks:
                columns = np.nonzero(frames == _parse_semantic_id(landmark.scene_object.id))[2]
                side = "unseen" if not len(columns) else "left" if columns.mean() < camera.width / 2 else "right"
                counts["right" if side == landmark.side else "unseen" if side == "unseen" else "wrong side"] += 1
    return counts
