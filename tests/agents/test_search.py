"""End-to-end tests of `frontier` and `vlfm` with ground-truth perception."""

import subprocess
import sys
import weakref
from dataclasses import replace

import numpy as np
import pytest

from wayfare.actions import FORWARD, STOP
from wayfare.agents import make_agent
from wayfare.envs import EnvConfig, Environment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.envs.continuous.instances import InstanceAnnotation, VisibleInstances
from wayfare.errors import InputError
from wayfare.language.scene_facts import SceneFacts
from wayfare.models.perception.config import PerceptionConfig
from wayfare.runs import EvalConfig, Rollout, evaluate, read_records
from wayfare.utils.gc import pause_gc

LOW_RESOLUTION = {"resolution": (128, 96)}


def run_evaluation(data, output_directory, **settings):
    settings = {"task": "iign", "agent": "frontier", "perception": "truth", "limit": 4, "quiet": True} | settings
    result = evaluate(EvalConfig(data=data, out=output_directory, **LOW_RESOLUTION, **settings))
    return result, {record.episode.key: record for record in read_records(output_directory)}


def create_environment(data, sensors, **settings):
    config = EnvConfig(task="iign", data=data, **LOW_RESOLUTION | settings)
    task = build_task(config)
    return Environment(task, build_dataset(config, task), 1, sensors)


def run_corrupted_episode(data, corrupt_observations, **settings):
    """Run one episode, overriding each observation with the result of `corrupt_observations`."""
    agent = make_agent("frontier", perception=PerceptionConfig(perception="truth"))
    act = agent.act
    agent.act = lambda slots, observations: act(slots, observations | corrupt_observations(observations))
    with create_environment(data, agent.sensors, dialog_budget=0, **settings) as env:
        (record,) = Rollout(env, agent).run([(env.dataset.episodes[0], 0)])
    return record


@pytest.fixture(scope="module")
def dialog_run(generated, tmp_path_factory):
    return run_evaluation(generated, tmp_path_factory.mktemp("asking"))


def test_dialog_improves_success_rate(dialog_run, generated, tmp_path):
    result, records = dialog_run
    assert result["privileges"] == ["instances"]
    assert result["metrics"]["sr"] >= 0.75
    assert result["metrics"]["sr"] > run_evaluation(generated, tmp_path, dialog_budget=0)[0]["metrics"]["sr"]
    assert {turn.kind for record in records.values() for turn in record.dialog} >= {
        "attribute",
        "route",
        "disambiguation",
    }


def test_records_are_independent_of_slot_count(dialog_run, generated, tmp_path):
    for key, record in run_evaluation(generated, tmp_path, slots=1, limit=2)[1].items():
        assert record.to_json() == dialog_run[1][key].to_json()


@pytest.mark.parametrize("task", ["objectnav", "ign"])
def test_vlfm_succeeds_and_records_bounded_overlays(generated, tmp_path, task):
    result, records = run_evaluation(generated, tmp_path, agent="vlfm", task=task)
    assert result["metrics"]["sr"] >= 0.75
    overlay_names = {name for record in records.values() for extras in record.extras.values() for name in extras}
    assert overlay_names == {"words", "plan", "frontiers", "detections", "value_map"}
    assert max(len(record.to_json()) for record in records.values()) < 100_000


def test_instances_match_scene_summary_and_are_goal_independent(generated):
    with create_environment(generated, ["instances"], resolution=(640, 480)) as env:
        episode, other = env.dataset.episodes[:2]
        goal = SceneFacts.load(env.dataset.summary_folders[episode.scan]).objects[episode.targets[0].id]
        env.reset([0], [replace(episode, start_position=episode.goals[0])])
        instances = []
        for action in [2] * 12 + [5, 5] + [2] * 12:
            instances += env.observe([0])["instances"][0].things
            env.step([0], [action])
        assert (
            InstanceAnnotation(goal.category, goal.attributes | {"kind": goal.kind, "room": goal.room.name})
            in instances
        )

        views = []
        for variant in (
            episode,
            replace(other, start_position=episode.start_position, start_rotation=episode.start_rotation),
        ):
            env.reset([0], [variant])
            views += env.observe([0])["instances"]
    assert views[0].things == views[1].things
    assert (views[0].labels == views[1].labels).all()
    assert views[0].labels[0, 0] == 0 and views[0].labels.max() == len(views[0].things) - 1


def build_empty_instances(observations):
    return {"instances": (VisibleInstances(np.zeros((96, 128), np.int16), (InstanceAnnotation("", {}),)),)}


def test_agent_moves_and_stops_with_invalid_depth(generated):
    record = run_corrupted_episode(
        generated,
        lambda observations: build_empty_instances(observations) | {"depth": 0 * observations["depth"]},
        max_steps=150,
    )
    assert record.status == "stopped"
    assert FORWARD in record.actions


def test_agent_stops_early_without_frontiers(generated):
    record = run_corrupted_episode(
        generated,
        lambda observations: build_empty_instances(observations) | {"depth": np.full_like(observations["depth"], 0.03)},
    )
    assert record.actions[-1] == STOP and len(record.actions) < 150
    assert record.extras[len(record.actions) - 1]["words"] == "Nowhere is left to look"


def test_search_continues_after_unreachable_detection(generated):
    frames = iter(range(10_000))

    def inject_false_detection(observations):
        if next(frames):
            return build_empty_instances(observations) | {"instruction": ("Search for the canoe.",)}
        # High above the roof.
        labels = np.zeros((96, 128), np.int16)
        depth = observations["depth"].copy()
        labels[:4] = 1
        depth[:, :4] = 0.95
        instances = (InstanceAnnotation("", {}), InstanceAnnotation("canoe", {}))
        return {
            "instances": (VisibleInstances(labels, instances),),
            "depth": depth,
            "instruction": ("Search for the canoe.",),
        }

    record = run_corrupted_episode(generated, inject_false_detection, max_steps=100)
    assert record.status == "stopped" and record.metrics["path_length"] > 8


def test_resume_rejects_changed_perception(generated, tmp_path):
    run_evaluation(generated, tmp_path, limit=1, max_steps=5)
    with pytest.raises(InputError, match="perception"):
        run_evaluation(generated, tmp_path, limit=1, max_steps=5, perceive_every=2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent": "random"}, "takes no perception"),
        ({"task": "r2r-ce"}, "supports goals of type category, instance"),
        ({"perceive_every": 0}, ">= 1, got 0"),
        ({"perception": "models", "agent_options": ("perception=truth",)}, "--perception"),
    ],
)
def test_invalid_settings_raise_input_error(generated, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        run_evaluation(generated, tmp_path, **settings)


def test_only_model_perception_requires_torch(generated, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, "-m", "wayfare", "eval", "--task", "objectnav", "--agent", "vlfm", "--data", generated]
    command += ["--limit", "1", "--max-steps", "15"]
    subprocess.run([*command, "--out", tmp_path / "truth", "--perception", "truth"], check=True)
    failed = subprocess.run([*command, "--out", tmp_path / "models"], capture_output=True, text=True)
    assert failed.returncode and "extra `models`" in failed.stderr and "Traceback" not in failed.stderr


def test_reset_frees_previous_maps(generated):
    agent = make_agent("frontier", perception=PerceptionConfig(perception="truth"))
    with create_environment(generated, agent.sensors, max_steps=3) as env, pause_gc():
        list(Rollout(env, agent).run([(env.dataset.episodes[0], 0)]))
        voxel_map = weakref.ref(agent._states[0][0].navigator.voxel_map)
        agent.reset(0, 1)
        assert voxel_map() is None
