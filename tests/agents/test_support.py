"""Agents' declarations of supported tasks, and the forwarding wrapper."""

import inspect
from unittest import mock

import pytest

from wayfare.agents.base import AgentWrapper, BatchAgent
from wayfare.agents.registry import check_agent_supports_task
from wayfare.errors import InputError
from wayfare.tasks import PRESETS


@pytest.mark.parametrize("task", ["objectnav", "objectnav-hm3d-v2", "ovon", "iign", "ign"])
@pytest.mark.parametrize("agent", ["frontier", "vlfm", "vlm"])
def test_object_goal_agents_accept_object_presets_and_reject_pointnav(agent, task):
    check_agent_supports_task(agent, PRESETS[task])
    with pytest.raises(InputError, match=f"pointnav has goals of type point.*tasks: .*{task}"):
        check_agent_supports_task(agent, PRESETS["pointnav"])


def test_plain_agent_can_declare_action_spaces():
    class GraphAgent:
        action_space_types = ("graph",)

        def act(self, observation):
            return 0

    check_agent_supports_task(GraphAgent, PRESETS["r2r"])
    with pytest.raises(InputError, match="'GraphAgent' needs viewpoint graphs"):
        check_agent_supports_task(GraphAgent, PRESETS["r2r-ce"])


@pytest.mark.parametrize(
    "hook", [name for name, value in vars(BatchAgent).items() if callable(value) and name[0] != "_"]
)
def test_wrapper_forwards_hook(hook):
    agent = mock.Mock(spec=BatchAgent)
    arguments = list(inspect.signature(getattr(BatchAgent, hook)).parameters)[1:]
    result = getattr(AgentWrapper(agent), hook)(*arguments)
    getattr(agent, hook).assert_called_once_with(*arguments)
    if inspect.signature(getattr(BatchAgent, hook)).return_annotation is not None:
        assert result is getattr(agent, hook).return_value
