"""Seeded damage to what users give. Each input must work, or be refused by a Wayfare error that names it."""

import json
import math
import random
import shutil

import builders
import numpy as np
import pytest

from wayfare.actions import STOP
from wayfare.agents.vlm.protocol import format_reply, parse_reply
from wayfare.envs import EnvConfig
from wayfare.envs.builders import build_dataset, build_task
from wayfare.errors import InputError
from wayfare.language.scene_facts import SceneFacts
from wayfare.runs import RolloutConfig, roll_out
from wayfare.sim.scenes.house import read_house

TRIALS = 30
ODD = [None, True, "", "x", "7", "../..", "\0", -1, 0, 10**30, 1e300, -1e39, math.nan, math.inf, [], {}, [[]], [0] * 3]


def damaged(tree, rng):
    """Replace or drop one value somewhere in a JSON tree."""
    if not (isinstance(tree, dict | list) and tree) or rng.random() < 0.05:
        return rng.choice(ODD)
    key, copy = rng.choice(list(tree) if isinstance(tree, dict) else range(len(tree))), tree.copy()
    if rng.random() < 0.1:
        del copy[key]
    else:
        copy[key] = damaged(tree[key], rng)
    return copy


@pytest.mark.parametrize(
    "task", ["r2r-ce", "rxr-ce", "pointnav", "objectnav", "iign", "r2r", "reverie", "soon", "cvdn"]
)
def test_a_damaged_episode_is_refused_or_gets_a_finite_score(generated, tmp_path, task):
    settings = EnvConfig(task=task, data=generated)
    files = build_dataset(settings, build_task(settings)).files
    source = next(
        (path for path in files if path.parent.name == "content"), next(f for f in files if "_gt" not in f.name)
    )
    is_lines = source.suffix == ".jsonl"
    if source.suffix == ".gz":
        tree = builders.read_json(source)
    else:
        tree = (
            [json.loads(line) for line in source.read_text().splitlines()]
            if is_lines
            else json.loads(source.read_text())
        )
    for sibling in source.parent.glob("*_gt.json.gz"):
        shutil.copy(sibling, tmp_path)
    episode, path = (tree["episodes"] if isinstance(tree, dict) else tree)[0], tmp_path / source.name
    rng, scored = random.Random(task), 0
    for _ in range(TRIALS):
        episodes = [damaged(episode, rng)]
        builders.write_json(
            path, tree | {"episodes": episodes} if isinstance(tree, dict) else episodes[0] if is_lines else episodes
        )
        try:
            records = list(
                roll_out(RolloutConfig.from_env_config(settings, episode_file=path, agent="expert", max_steps=10))
            )
        except InputError:
            continue
        assert all(math.isfinite(value) for record in records for value in record.metrics.values()), episodes
        scored += 1
    assert 0 < scored < TRIALS


def test_a_damaged_house_file_is_refused_or_has_finite_boxes(data, tmp_path):
    lines = [line.split() for line in (data / f"{builders.SMALL_SCENE_PATH}.house").read_text().splitlines()]
    rng, read = random.Random(0), 0
    for _ in range(TRIALS * 3):
        rows = [row.copy() for row in lines]
        row = rng.choice(rows)
        row[rng.randrange(len(row))] = rng.choice(ODD)
        (tmp_path / "a.house").write_text("\n".join(" ".join(map(str, row)) for row in rows))
        try:
            house = read_house(tmp_path / "a.house")
        except InputError as error:
            assert "a.house" in str(error)
            continue
        assert all(np.isfinite(each.bounds).all() for each in (*house.objects, *house.regions))
        SceneFacts.from_house(house)
        read += 1
    assert 0 < read < TRIALS * 3


def test_any_reply_is_read_or_not_and_what_is_read_spells_the_same():
    pieces = ["<talk>", "<move>", "</move>", *"↑←→↓? \n:-.٣²\0\ud800", "STOP", "left", "12", "9" * 400, "1e9", "nan"]
    rng, read = random.Random(0), 0
    for _ in range(5000):
        if (intent := parse_reply("".join(rng.choices(pieces, k=rng.randint(0, 6))))) is not None:
            is_stop = isinstance(intent, list) and STOP in intent
            assert parse_reply(format_reply(intent, tagged=True, in_words=is_stop)) == intent
            read += 1
    assert read > 500
