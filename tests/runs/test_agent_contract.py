"""What users' agents may do, and that none of their failures is scored."""

import json
import os
import random
import subprocess
import sys
from concurrent.futures import Future

import numpy as np
import pytest
from builders import read_small_episodes, write_json

from wayfare import Ask, Decision
from wayfare.agents import BatchAgent
from wayfare.agents.seeding import SlotGenerators
from wayfare.cli import main
from wayfare.errors import EpisodeError, InputError, WayfareError
from wayfare.plugins import import_object
from wayfare.runs import EvalConfig, RolloutConfig, evaluate, measure, read_records, roll_out


class FunctionAgent:
    sensors = ()

    def __init__(self, function):
        self.act = lambda observation: function()


class FunctionBatchAgent(BatchAgent):
    def __init__(self, function):
        self.function = function

    def act(self, slots, observations):
        return self.function(slots.tolist())


class ExitsWhenConstructed(FunctionBatchAgent):
    def __init__(self):
        sys.exit(0)


@pytest.mark.parametrize(
    "agent", [FunctionAgent(sys.exit), FunctionBatchAgent(lambda slots: sys.exit(0)), ExitsWhenConstructed]
)
def test_sys_exit_is_an_error(data, tmp_path, agent):
    with pytest.raises(WayfareError, match=r"called sys\.exit.*test_agent_contract\.py"):
        evaluate(EvalConfig(data=data, out=tmp_path, limit=2, agent=agent))
    with pytest.raises(WayfareError, match=r"called sys\.exit"):
        measure(RolloutConfig(data=data, limit=2, agent=agent))


def test_sys_exit_in_a_worker_is_an_error(data, tmp_path):
    with pytest.raises(WayfareError, match=r"Worker 0.*called sys\.exit"):
        evaluate(EvalConfig(data=data, out=tmp_path, limit=2, agent=ExitsWhenConstructed, workers=1))


@pytest.mark.parametrize("container", [lambda slots: dict.fromkeys(slots, 1), set, bytes, iter, lambda _: np.array(1)])
def test_batch_must_be_a_sequence(data, container):
    with pytest.raises(InputError, match="as a list or an array in the order of `slots`"):
        measure(RolloutConfig(data=data, limit=3), FunctionBatchAgent(container))


def test_extras_may_be_none_or_hold_surrogates(data, tmp_path):
    decisions = iter([Decision(1, None), Decision(0, {"words": ["a\ud800"]})])
    evaluate(EvalConfig(data=data, out=tmp_path, limit=1), FunctionAgent(decisions.__next__))
    assert next(read_records(tmp_path)).extras == {1: {"words": ["a\\ud800"]}}
    assert Ask("\ud800").question == "\\ud800"
    with pytest.raises(InputError, match=r"In episode scan_.*extras are 'text'"):
        measure(RolloutConfig(data=data, limit=1), FunctionAgent(lambda: Decision(0, "text")))


def test_extras_may_hold_tensors_with_gradients(data, tmp_path):
    torch = pytest.importorskip("torch")
    scores = torch.ones(2, requires_grad=True, dtype=torch.bfloat16) * 2
    evaluate(EvalConfig(data=data, out=tmp_path, limit=1), FunctionAgent(lambda: Decision(0, {"a": {"b": scores}})))
    assert next(read_records(tmp_path)).extras == {0: {"a": {"b": [2, 2]}}}


class FailsInSlotOne(BatchAgent):
    sensors = ("expert_action",)

    def act(self, slots, observations):
        failure = Future()
        failure.set_exception(EpisodeError("context too long \x1b[2J\ud800"))
        return [
            failure if slot == 1 else action for slot, action in zip(slots, observations["expert_action"], strict=True)
        ]


@pytest.mark.parametrize("command", ["eval", "collect"])
def test_run_with_errored_episodes_has_no_score(data, tmp_path, capsys, command):
    options = ["--agent=runs.test_agent_contract:FailsInSlotOne", "--limit=3", "--split=val_unseen"]
    with pytest.raises(SystemExit, match=r"1 episodes errored.*too long \\x1b\[2J\\ud800"):
        main([command, f"--data={data}", f"--out={tmp_path}", *options])
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["episodes"], result["complete"], result["metrics"], result["intervals"]) == (2, False, {}, {})
    assert result.get("demonstrations") == (2 if command == "collect" else None)
    assert "SR" not in capsys.readouterr().out
    with pytest.raises(EpisodeError):
        measure(RolloutConfig(data=data, limit=3, agent=FailsInSlotOne))


class GlobalRandomAgent:
    sensors = ()

    def __init__(self):
        self.weight = random.random()

    def act(self, observation):
        draws = [self.weight, random.gauss(), np.random.normal()]  # noqa: NPY002
        return Decision(0 if random.random() < 0.2 else 2, {"draws": draws})


def collect_extras(records):
    return {record.episode.key: record.extras for record in records}


def test_seed_reaches_global_generators_for_any_slots_and_workers(data, tmp_path):
    options = {"data": data, "limit": 6, "agent": GlobalRandomAgent}
    caller_state = random.getstate()
    expected = collect_extras(roll_out(RolloutConfig(**options)))
    assert collect_extras(roll_out(RolloutConfig(**options, slots=4))) == expected
    assert random.getstate() == caller_state
    assert len({extras[0]["draws"][2] for extras in expected.values()}) == 6
    assert collect_extras(roll_out(RolloutConfig(**options, seed=1))) != expected
    evaluate(EvalConfig(**options, out=tmp_path, workers=1, slots=2))
    assert collect_extras(read_records(tmp_path)) == expected


def test_interleaved_slots_draw_what_separate_generators_draw():
    schedule = random.Random(0)
    generators = SlotGenerators()
    references = {}
    for step in range(3000):
        slot = schedule.randrange(3)
        if slot not in references or schedule.random() < 0.05:
            references[slot] = np.random.RandomState(step)
            generators.start_episode(slot, step)
        generators.activate(slot)
        if method := schedule.choice([None, "standard_normal", "random_sample"]):
            assert getattr(np.random, method)() == getattr(references[slot], method)()
    generators.activate(None)


LATE_TORCH_AGENT = """
import wayfare
class Agent:
    sensors = ()
    def act(self, observation):
        import torch
        return wayfare.Decision(2, {"draw": torch.rand(1).item()})
"""


def test_seed_reaches_torch_when_it_is_imported_during_an_episode(data, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "late_torch.py").write_text(LATE_TORCH_AGENT)
    arguments = ["eval", f"--data={data}", f"--agent={tmp_path}/late_torch.py:Agent", "--limit=4", "--max-steps=3"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", "wayfare", *arguments, "--slots=3", f"--out={tmp_path}/late"]
    subprocess.run(command, env=environment, check=True)
    main([*arguments, f"--out={tmp_path}/early"])
    assert collect_extras(read_records(tmp_path / "late")) == collect_extras(read_records(tmp_path / "early"))


def test_plain_instance_runs_one_episode_at_a_time(data, tmp_path):
    class Counter:
        sensors = ()

        def reset(self):
            self.step_count = 0

        def act(self, observation):
            self.step_count += 1
            return 0 if self.step_count == 3 else 2

    result = evaluate(EvalConfig(data=data, out=tmp_path, limit=4, slots=4), Counter())
    assert result["agent"].endswith("Counter")
    assert result["metrics"] == measure(RolloutConfig(data=data, limit=4, slots=4, agent=Counter))


@pytest.mark.parametrize("name", ["contract_plugin", "random", "my-agent.v2"])
def test_path_reference_loads_exactly_that_file(tmp_path, monkeypatch, name):
    (tmp_path / "work").mkdir()
    (tmp_path / f"{name}.py").write_text("from contract_sibling import VALUE")
    (tmp_path / "contract_sibling.py").write_text("VALUE = 'parent'")
    (tmp_path / f"work/{name}.py").write_text("VALUE = 'work'")
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for prefix, expected in (("../", "parent"), (f"{tmp_path}/", "parent"), ("~/", "parent"), ("", "work")):
        assert import_object(f"{prefix}{name}.py:VALUE", "agent", ()) == expected
    with pytest.raises(InputError, match=r"no module at \.\./absent\.py"):
        import_object("../absent.py:VALUE", "agent", ())


def test_home_directory_is_expanded(data, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").symlink_to(data)
    result = evaluate(EvalConfig(data="~/data", out="~/run", agent="forward", limit=1))
    assert result["provenance"]["data"] == str(tmp_path / "data")
    assert len(list(read_records("~/run"))) == 1
    assert not (tmp_path / "~").exists()


def test_control_codes_are_never_printed(data, tmp_path, capsys):
    write_json(tmp_path / "e.json", {"episodes": [read_small_episodes(data)[0] | {"episode_id": "\x1b[2J"}] * 2})
    arguments = ["eval", f"--data={data}", f"--out={tmp_path}/\x1b[2J", "--agent=forward", "--limit=1"]
    with pytest.raises(SystemExit, match=r"\\x1b\[2J"):
        main([*arguments, f"--episode-file={tmp_path}/e.json"])
    main(arguments)
    assert "\x1b" not in "".join(capsys.readouterr())


def test_closed_test_server_is_announced_before_the_first_episode(data_copy, tmp_path, capsys):
    episode = read_small_episodes(data_copy)[0]
    del episode["goals"], episode["reference_path"]
    write_json(data_copy / "datasets/R2R_VLNCE_v1-3/test/test.json.gz", {"episodes": [episode]})
    agent = FunctionAgent(lambda: Decision(0, {"stderr": capsys.readouterr().err}))
    evaluate(EvalConfig(data=data_copy, out=tmp_path / "run", split="test"), agent)
    assert "test servers are closed" in next(read_records(tmp_path / "run")).extras[0]["stderr"]
