"""`start`, `close` and `EpisodeError` in a plain agent class."""

import pytest

from wayfare.envs.builders import build_dataset, build_task
from wayfare.errors import EpisodeError
from wayfare.runs import RolloutConfig, roll_out
from wayfare.runs.builders import create_agent
from wayfare.runs.runner import EpisodeRunner


def build_agent_class(events, failing_hook=None):
    class Agent:
        sensors = ()

        def start(self, task):
            events.append(f"start {task.name}")

        def reset(self):
            self.run_hook("reset")

        def act(self, observation):
            self.run_hook("act")
            return 0

        def close(self):
            events.append("close")

        def run_hook(self, name):
            events.append(name)
            if name == failing_hook and events.count(name) == 2:
                raise EpisodeError("the planner timed out")

    return Agent


def test_each_instance_is_started_and_closed_once(data):
    events = []
    list(roll_out(RolloutConfig(agent=build_agent_class(events), data=data, limit=2, slots=2, quiet=True)))
    assert events == ["start r2r-ce", "reset", "start r2r-ce", "reset", "act", "act", "close", "close"]


def test_callers_instance_is_started_and_left_open(data):
    events = []
    list(roll_out(RolloutConfig(data=data, limit=1, quiet=True), build_agent_class(events)()))
    assert events == ["start r2r-ce", "reset", "act"]


def test_attributes_with_other_signatures_are_not_hooks(data):
    class Agent:
        sensors = ()
        start = (0, 0)

        def close(self, door):
            raise AssertionError

        def act(self, observation):
            return 0

    (record,) = roll_out(RolloutConfig(agent=Agent, data=data, limit=1, quiet=True))
    assert record.status == "stopped"


@pytest.mark.parametrize("hook", ["reset", "act"])
@pytest.mark.parametrize("slots", [1, 3])
def test_episode_error_fails_one_episode(data, hook, slots):
    config = RolloutConfig(agent=build_agent_class([], hook), data=data, limit=3, slots=slots)
    task = build_task(config)
    dataset = build_dataset(config, task)
    agent = create_agent(config)
    errors = {
        record.episode.key: record.error for record in EpisodeRunner(config, task, dataset, agent).run(dataset.episodes)
    }
    agent.close()
    assert [errors[episode.key] for episode in dataset.episodes] == ["", "the planner timed out", ""]
