"""Chunks: several actions as one decision."""

from concurrent.futures import Future

import gymnasium
import numpy as np
import pytest

from wayfare import Ask, Chunk, Decision, Waypoint
from wayfare.actions import FORWARD, LEFT, RIGHT, STOP
from wayfare.envs import Environment, Reward, open_environment
from wayfare.errors import EpisodeError, InputError
from wayfare.npc import Oracle
from wayfare.runs import EvalConfig, evaluate, read_records
from wayfare.tasks import PRESETS, load_dataset

TASK = PRESETS["r2r-ce"].with_waypoints()


@pytest.fixture
def env(data):
    dataset = load_dataset(TASK, data, "val_unseen", scenes=["scan_small"])
    with Environment(TASK, dataset, 3, sensors=()) as env:
        env.reset([0, 1, 2], [dataset.episodes[0]] * 3)
        yield env


def test_chunks_give_same_record_as_single_steps(env):
    rng = np.random.default_rng(0)
    actions = [*rng.choice([FORWARD, FORWARD, LEFT, RIGHT], 60).tolist(), Waypoint(1, 0.5), "turn_left", STOP]
    for action in actions:
        env.step([0], [action])
    for start in range(0, 60, 4):
        chunk = actions[start : start + 4]
        assert not len(env.step([2, 1], [tuple(chunk), Chunk(np.array(chunk))]))
    assert env.step([2, 1], [actions[60:], actions[60]]).tolist() == [2]
    assert env.step([1], [[*actions[61:], FORWARD, STOP]]).tolist() == [1]
    assert env.record(0).collided.any()
    assert env.record(0).to_json() == env.record(1).to_json() == env.record(2).to_json()


def test_rows_of_integer_array_are_chunks(env):
    env.step([0, 1], np.array([[LEFT, LEFT, LEFT], [RIGHT, STOP, STOP]]))
    assert env.status["actions"].tolist() == [3, 2, 0]
    assert np.degrees(env.status["compass"][:2, 0]) == pytest.approx([45, -15], abs=1e-3)


def test_stop_on_collision_ends_chunk_but_not_episode(env):
    env.step([0, 1], [Chunk([FORWARD] * 100, stop_on_collision=True), [FORWARD] * 100])
    first_collision = env.get_trajectory(1)["collided"].argmax()
    assert 0 < first_collision < 100
    assert env.status["actions"].tolist() == [first_collision, 100, 0]
    assert env.status["collided"][0]
    assert env.status["running"].all()


def test_step_limit_truncates_chunk(env):
    assert env.step([0], [[LEFT] * 300]).tolist() == [0]
    assert env.record(0).status == "out_of_steps"
    assert len(env.record(0).actions) == TASK.max_steps


@pytest.mark.parametrize(
    ("chunk", "message"),
    [
        ([], r"at least one action, got \[\] in episode scan_small/"),
        (Chunk(FORWARD), "at least one action, got 1 in"),
        ([FORWARD, 4], "Action 4 in episode"),
        ([FORWARD, [LEFT]], r"Action \[2\] in episode"),
        ([FORWARD, Ask("Where?")], "Action Ask"),
        (np.array([1.0, 2.0]), "Action 1.0 in episode"),
    ],
)
def test_invalid_chunk_raises_and_steps_no_slot(env, chunk, message):
    with pytest.raises(InputError, match=message):
        env.step([0, 1], [[FORWARD, LEFT], chunk])
    assert not env.status["actions"].any()


def test_gymnasium_reward_is_sum_over_chunk(data):
    options = {"data": data, "scenes": ["scan_small"], "sensors": (), "reward": Reward(collision=-1)}
    actions = [FORWARD] * 40 + [LEFT]
    env = gymnasium.make("wayfare/R2R-CE-v0", **options)
    episode_id = env.reset(seed=0)[1]["episode_id"]
    rewards = [env.step(action)[1] for action in actions]
    assert min(rewards) < -0.5
    env.reset(seed=0)
    assert env.step(actions)[1] == pytest.approx(sum(rewards))
    envs = gymnasium.make_vec("wayfare/R2R-CE-v0", 3, **options)
    envs.reset(options={"episode_id": episode_id})
    _, batch_rewards, terminated, _, info = envs.step([actions, FORWARD, [LEFT, STOP]])
    assert batch_rewards == pytest.approx([sum(rewards), rewards[0], -0.02])
    assert terminated.tolist() == info["_sr"].tolist() == [False, False, True]
    assert envs.step([[LEFT, LEFT], LEFT, [LEFT, LEFT]])[1] == pytest.approx([-0.02, -0.01, 0])


class ChunkAgent:
    """Returns one chunk with a question in the middle, and then stops."""

    sensors = ()

    def reset(self):
        self.outputs = [STOP, Decision([LEFT, Ask("Which room is it in?"), Ask("What color?"), RIGHT], {"plan": "a"})]

    def act(self, observation):
        assert bool(observation["answer"]) == (len(self.outputs) == 1)
        return self.outputs.pop()


def test_evaluation_records_each_action_and_question_of_chunk(generated, tmp_path):
    evaluate(EvalConfig(task="iign", data=generated, agent=ChunkAgent, limit=2, out=tmp_path))
    records = list(read_records(tmp_path))
    assert [record.actions.tolist() for record in records] == [[LEFT, 6, 6, RIGHT, STOP]] * 2
    assert [turn.index for turn in records[0].dialog] == [1, 2]
    assert records[0].extras == {0: {"plan": "a"}}


def test_oracle_failure_ends_chunk_of_its_slot_only(generated, monkeypatch):
    failed_reply = Future()
    failed_reply.set_exception(EpisodeError("timeout"))
    monkeypatch.setattr(Oracle, "ask", lambda *_: failed_reply)
    dataset = load_dataset(PRESETS["iign"], generated, "val_unseen")
    with Environment(PRESETS["iign"], dataset, 2, sensors=()) as env:
        env.reset([0, 1], dataset.episodes[:2])
        env.step([0, 1], [[Ask("Where?"), LEFT, STOP], [LEFT] * 3])
        assert env.status["actions"].tolist() == [1, 3]
        with pytest.raises(EpisodeError, match="timeout"):
            env.observe([0])


def test_graph_chunk_visits_seen_viewpoints(generated):
    dataset = load_dataset(PRESETS["reverie"], generated, "val_unseen")
    with open_environment(PRESETS["reverie"], dataset, 2) as env:
        env.reset([0, 1], [dataset.episodes[0]] * 2)
        with pytest.raises(InputError, match="Action 99 in episode"):
            env.step([1], [[2, 99]])
        for action in (2, 1, STOP):
            env.step([0], [action])
        assert env.step([1], [[2, 1, STOP]]).tolist() == [1]
        assert env.record(0).to_json() == env.record(1).to_json()
