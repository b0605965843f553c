"""Classes written for habitat-lab, under `wayfare eval`."""

import copy
import gzip
import json

import pytest

from wayfare.envs.habitat_lab import HabitatInstruction
from wayfare.runs import EvalConfig, evaluate

try:
    from habitat import Agent
except ImportError:
    Agent = type("Agent", (), {"__module__": "habitat.core.agent"})


def get_first_observation(base_class, data, output_directory, **attributes):
    observed = []

    def act(self, observations):
        observed.append(observations)
        return {"action": "move_forward", "action_args": {}} if len(observed) == 1 else "STOP"

    agent = type("UserAgent", (base_class,), {"reset": lambda self: None, "act": act, **attributes})
    config = EvalConfig(
        agent=agent, data=data, out=output_directory, scenes=("scan_small",), limit=1, resolution=(32, 24)
    )
    assert evaluate(config)["metrics"]["steps"] == 2
    return observed[0]


@pytest.fixture
def expected(data):
    with gzip.open(next(data.glob("datasets/R2R*/val_unseen/val_unseen.json.gz"))) as stream:
        episode = next(
            candidate for candidate in json.load(stream)["episodes"] if "scan_small" in candidate["scene_id"]
        )
    instruction = episode["instruction"]
    return {
        "text": instruction["instruction_text"],
        "tokens": instruction["instruction_tokens"],
        "trajectory_id": episode["trajectory_id"],
    }


def test_habitat_agent_subclass_receives_habitat_lab_observations(data, tmp_path, expected):
    observed = get_first_observation(Agent, data, tmp_path)
    assert type(observed["instruction"]) is dict and observed["instruction"] == expected
    shapes = {"rgb": (24, 32, 3), "depth": (24, 32, 1), "gps": (2,), "compass": (1,), "heading": (1,)}
    assert {name: observed[name].shape for name in shapes} == shapes


def test_undeclared_agent_reads_instruction_as_text_or_dict(data, tmp_path, expected):
    instruction = get_first_observation(object, data, tmp_path)["instruction"]
    assert isinstance(instruction, str) and instruction == expected["text"]
    assert {key: instruction[key] for key in expected} == expected


def test_agent_with_sensors_receives_plain_text_only(data, tmp_path, expected):
    observed = get_first_observation(object, data, tmp_path, sensors=())
    assert type(observed["instruction"]) is str and observed["instruction"] == expected["text"]
    assert set(observed) == {"gps", "compass", "instruction", "answer"}


def test_instruction_slices_serializes_and_copies_as_text():
    instruction = HabitatInstruction.from_dict({"text": "Go left.", "tokens": [4]})
    assert (instruction[:2], instruction[-1], json.dumps(instruction)) == ("Go", ".", '"Go left."')
    assert dict(copy.deepcopy(instruction)) == {"text": "Go left.", "tokens": [4]}
