"""Questions: the budget, waiting for answers, failures, transcripts and MSP."""

import threading
from concurrent.futures import Future

import gymnasium
import pytest

from wayfare import Ask
from wayfare.actions import REFUSAL
from wayfare.errors import EpisodeError
from wayfare.npc import Oracle
from wayfare.npc.query import OracleReply
from wayfare.runs import EvalConfig, evaluate, read_records


class AskingAgent:
    """Asks twice, turns five times and stops."""

    sensors = ()

    def reset(self):
        self.plan = [0, *[2] * 5, Ask("Which way should I go?"), Ask("What colour\nis it?")]

    def act(self, observation):
        return self.plan.pop()


class AnswerDependentAgent:
    """Reaches the goal only if it gets as many answers as its episode's seed demands: none to three."""

    sensors = ("expert_action",)
    episodes = 0

    def seed(self, number):
        self.needed = number % 4
        AnswerDependentAgent.episodes += 1

    def act(self, observation):
        if observation["answer"] == REFUSAL:
            return 0
        self.needed -= 1
        return Ask("Which room is it in?") if self.needed >= 0 else observation["expert_action"]


@pytest.fixture
def run(generated, tmp_path):
    return lambda agent, **more: evaluate(
        EvalConfig(task="iign", data=generated, agent=agent, out=tmp_path / "run", **more)
    )


@pytest.mark.parametrize("task", ["iign", "ign", "objectnav", "pointnav", "r2r-ce", "rxr-ce"])
def test_expert_succeeds(generated, tmp_path, task):
    assert evaluate(EvalConfig(task=task, data=generated, agent="expert", out=tmp_path))["metrics"]["sr"] == 1


def test_budget_is_enforced_and_endless_asking_truncates(generated):
    env = gymnasium.make("wayfare/IIGN-v0", data=generated, sensors=(), dialog_budget=2)
    env.reset(seed=0)
    answers = []
    truncated = False
    while not truncated:
        observation, _, _, truncated, info = env.step({"action": 6, "question": "Which room is it in?"})
        answers.append(observation["answer"])
    assert all(answers[:2]) and REFUSAL not in answers[:2] and set(answers[2:]) == {REFUSAL}
    assert (len(answers), info["steps"], info["questions"], info["questions_attribute"], info["sr"]) == (
        2000,
        0,
        2,
        2,
        0,
    )


def test_transcript_matches_vl_ln_format(run, tmp_path):
    result = run(AskingAgent, limit=1)
    (record,) = read_records(tmp_path / "run")
    lines = (tmp_path / "run/action" / record.episode.scan / f"{record.episode.id}.txt").read_text("utf-8").splitlines()
    assert lines[0] == f"0 <talk> What colour is it? {record.dialog[0].answer}"
    assert lines[2:] == ["0 <move> ←←←←", "4 <move> ←", "5 <move> STOP"]
    assert [turn.kind for turn in record.dialog] == ["attribute", "route"]
    assert (result["metrics"]["steps"], result["oracle"]["name"]) == (6, "rules")


def test_slow_answer_does_not_block_other_slots(run, tmp_path, monkeypatch):
    slow = Future()
    asked = []

    def ask(self, question, situation):
        asked.append(situation.episode.key)
        if len(asked) == 1:
            return slow
        if len(asked) == 7:
            # The three other episodes have now asked everything.
            threading.Timer(0.2, slow.set_result, [OracleReply(kind="route", text="At last.")]).start()
        future = Future()
        future.set_result(OracleReply(kind="route", text="At once."))
        return future

    monkeypatch.setattr(Oracle, "ask", ask)
    assert run(AskingAgent, limit=4, slots=2)["complete"]
    last = list(read_records(tmp_path / "run"))[-1]
    assert (last.episode.key, last.dialog[0].answer) == (asked[0], "At last.")


def test_failed_answer_is_unscored_and_rerun_on_resume(run, monkeypatch):
    real = Oracle.ask
    calls = []

    def ask(self, question, situation):
        calls.append(situation.episode.key)
        if len(calls) != 2:
            return real(self, question, situation)
        future = Future()
        future.set_exception(EpisodeError("the endpoint is down"))
        return future

    monkeypatch.setattr(Oracle, "ask", ask)
    result = run(AskingAgent, limit=4, slots=3)
    assert (result["complete"], result["episodes"], result["errors"]) == (False, 3, {calls[1]: "the endpoint is down"})
    result = run(AskingAgent, limit=4)
    assert (result["complete"], result["episodes"], result["errors"], calls[-2:]) == (True, 4, {}, [calls[1]] * 2)


def test_msp_matches_definition_and_reuses_unaffected_episodes(run, tmp_path):
    AnswerDependentAgent.episodes = 0
    result = run(AnswerDependentAgent, msp=True, dialog_budget=4)
    needs = [record.seed % 4 for record in read_records(tmp_path / "run")]
    rates = [sum(need <= budget for need in needs) / len(needs) for budget in range(5)]
    assert result["sr_by_budget"] == pytest.approx(rates) and rates[0] < rates[4]
    assert result["metrics"]["msp"] == pytest.approx(sum(rate - rates[0] for rate in rates[1:]) / 4)
    assert AnswerDependentAgent.episodes == len(needs) + sum(needs)
    assert run(AnswerDependentAgent, msp=True, dialog_budget=4)["metrics"] == result["metrics"]
    assert AnswerDependentAgent.episodes == len(needs) + sum(needs)
