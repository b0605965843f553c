"""Collections: which episodes are demonstrations, the teacher's dialog, and resuming."""

import json
import random
import shutil

import numpy as np
import pytest

from wayfare.actions import ASK, FORWARD, LEFT, LOOK_DOWN, LOOK_UP, STOP, Ask
from wayfare.agents.search.directions import parse_directions
from wayfare.agents.teacher.questions import TOPICS, format_question
from wayfare.cli import main
from wayfare.data.demonstrations import read_demonstrations
from wayfare.envs import EnvConfig, Environment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.errors import InputError
from wayfare.npc.intent import classify_question
from wayfare.runs import read_records


def read_result(directory):
    return json.loads((directory / "result.json").read_text())


def test_dialog_demonstrations_replay_with_same_answers(dialog_collection, generated):
    config = EnvConfig(task="iign", data=generated, resolution=(96, 72))
    task = build_task(config)
    dataset = build_dataset(config, task)
    episodes = {episode.key: episode for episode in dataset.episodes}
    records = list(read_records(dialog_collection))
    assert read_result(dialog_collection)["demonstrations"] == len(records) == 5
    with Environment(task, dataset, 1, ()) as env:
        for record in records:
            env.reset([0], [episodes[record.episode.key]], [record.seed])
            questions = iter(record.dialog)
            for action in record.actions.tolist():
                env.step([0], [Ask(next(questions).question) if action == ASK else action])
            replayed = env.record(0)
            assert replayed.metrics["sr"] == 1 and replayed.dialog == record.dialog


def test_teacher_asks_every_question_kind_within_budget(dialog_collection):
    records = list(read_records(dialog_collection))
    assert {turn.kind for record in records for turn in record.dialog} == {"attribute", "route", "disambiguation"}
    for record in records:
        assert len(record.dialog) <= 5 and not {LOOK_UP, LOOK_DOWN} & set(record.actions.tolist())
        assert record.dialog[0].index == 0 and "room" in record.dialog[0].question
        # A yes ends the search, so none comes earlier.
        assert not any(turn.answer.startswith("Yes") for turn in record.dialog[:-1])
    assert sum(record.dialog[-1].answer.startswith("Yes") for record in records) >= 4


def test_teacher_follows_route_answers(dialog_collection):
    errors = []
    for record in read_records(dialog_collection):
        for route_answer in (turn for turn in record.dialog if turn.kind == "route"):
            x, _, z, yaw, _ = record.poses[route_answer.index]
            end = parse_directions(route_answer.answer, np.array([-z, x]), yaw).polyline[-1]
            poses = record.poses[route_answer.index : route_answer.index + 45]
            errors.append(np.hypot(-poses[:, 2] - end[0], poses[:, 0] - end[1]).min())
    assert errors and np.median(errors) < 0.75


def test_teacher_skips_room_question_if_instruction_names_room(run_collection):
    for record in read_records(run_collection(task="ign", limit=2)):
        topics = [topic for turn in record.dialog for topic in classify_question(turn.question).topics]
        assert record.metrics["sr"] and ("room" not in topics or " in the " not in record.episode.instruction)


@pytest.mark.parametrize("noun", ["chair", "step stool", "kitchen table", "floor lamp", "this way", ""])
def test_question_intent_is_independent_of_noun(noun):
    rng = random.Random(0)
    kinds = dict.fromkeys(TOPICS, "attribute") | {"way": "route", "check": "disambiguation"}
    for subject, kind in [*kinds.items(), ("stairs", "route")] * 8:
        intent = classify_question(format_question(subject, noun, rng))
        assert intent.kind == kind and (kind != "attribute" or intent.topics[0] == subject)


@pytest.mark.parametrize(
    ("settings", "questions"),
    [({"task": "objectnav"}, 0), ({"task": "iign", "dialog_budget": 0}, 0), ({"task": "iign", "dialog_budget": 1}, 1)],
)
def test_teacher_respects_small_dialog_budgets(run_collection, settings, questions):
    [trajectory] = read_demonstrations(run_collection(limit=1, **settings))
    assert [turn.answer[:3] for turn in trajectory.dialog] == ["Yes"] * questions


def test_failures_are_stored_but_excluded_by_default(run_collection):
    directory = run_collection(agent="forward", agent_options=("steps=2",), limit=3)
    assert read_result(directory)["demonstrations"] == 0 and len(read_demonstrations(directory, failures=True)) == 3
    with pytest.raises(InputError, match="has no successful episode"):
        read_demonstrations(directory)


def test_read_rejects_shuffled_instructions(run_collection):
    with pytest.raises(InputError, match="shuffled instructions"):
        read_demonstrations(run_collection(sample=2, shuffle_instructions=True))


def test_looks_and_questions_are_not_steps(run_collection):
    class LookingAndAskingAgent:
        sensors = ()

        def reset(self):
            self.plan = iter(
                [Ask("Which room?"), LOOK_DOWN, LEFT, Ask("Color?"), Ask("Shape?"), FORWARD, LOOK_UP, STOP]
            )

        def act(self, observation):
            return next(self.plan)

    [trajectory] = read_demonstrations(run_collection(task="iign", agent=LookingAndAskingAgent, limit=1), failures=True)
    assert trajectory.actions.tolist() == [LEFT, FORWARD, STOP] and not trajectory.poses[:, 4].any()
    assert [turn[:2] for turn in trajectory.dialog] == [(0, "Which room?"), (1, "Color?"), (1, "Shape?")]
    assert (trajectory.poses[:, :4] == trajectory.record.poses[[0, 3, 6], :4]).all()


def test_collect_resumes_and_rejects_changed_settings(dialog_collection, run_collection, tmp_path):
    output_directory = shutil.copytree(dialog_collection, tmp_path / "cut")
    lines = (output_directory / "records.jsonl").read_bytes().splitlines(keepends=True)
    (output_directory / "records.jsonl").write_bytes(b"".join(lines[1:]) + lines[0][:100])
    run_collection(task="iign", limit=5, slots=1, out=output_directory)
    assert (output_directory / "records.jsonl").read_bytes() == b"".join(lines[1:]) + lines[0]
    with pytest.raises(InputError, match=r"holds a different run: .*agent_options\.patience"):
        run_collection(task="iign", limit=5, agent_options=("patience=5",), out=output_directory)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "reverie"}, "is on a graph"),
        ({"agent": "teacher"}, "supports goals of type category, instance"),
        ({"task": "iign", "agent_options": ("guidance=2",)}, r"`guidance` must be a probability in \[0, 1\], got 2"),
    ],
)
def test_invalid_settings_create_no_output(run_collection, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        run_collection(out=tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def test_collect_and_export_commands(data, tmp_path, capsys):
    pytest.importorskip("pyarrow", reason="needs the extra `lerobot`")
    options = f"--data {data} --split val_unseen --scenes scan_small --limit 1 --out {tmp_path}/c"
    main(f"collect {options}".split())
    main(f"export {tmp_path}/c --out {tmp_path}/x --resolution 32 24 --no-depth".split())
    output = capsys.readouterr().out
    assert "1 of 1 episodes succeeded" in output and "1 demonstrations of" in output
    assert read_demonstrations(tmp_path / "x")[0].frames([0])["rgb"].shape == (1, 24, 32, 3)
