"""`wayfare eval` with a config file, selected episodes, several seeds and several checkpoints."""

import dataclasses
import json
import random
from pathlib import Path

import pytest
from runs.test_choices import episodes as load_episodes
from runs.test_choices import save_checkpoint

from wayfare.cli import eval as eval_command
from wayfare.cli import main
from wayfare.errors import EpisodeError, InputError
from wayfare.runs import EvalConfig, evaluate, evaluate_sweep, read_records, read_run
from wayfare.runs.episode_filters import select_episodes


class ConstructorSeededAgent:
    sensors = ()
    failing_episode_count = 0

    def __init__(self):
        self.actions = [random.randrange(1, 4) for _ in range(5)]

    def reset(self):
        self.remaining_actions = [0, *self.actions]

    def act(self, observation):
        if ConstructorSeededAgent.failing_episode_count:
            ConstructorSeededAgent.failing_episode_count -= 1
            raise EpisodeError("The endpoint is down.")
        return self.remaining_actions.pop()


def read_actions(run_directory):
    return {record.episode.key: record.actions.tolist() for record in read_records(run_directory)}


@pytest.fixture
def config(data, tmp_path):
    return EvalConfig(data=data, out=tmp_path / "run", agent="random", sample=3, max_steps=8, quiet=True)


@pytest.fixture
def parse_with_file(tmp_path):
    def parse_with_file(text, *arguments):
        (tmp_path / "eval.yaml").write_text(text)
        return eval_command.read(["--config", str(tmp_path / "eval.yaml"), *arguments])

    return parse_with_file


def test_command_line_overrides_config_file(parse_with_file, tmp_path):
    (tmp_path / "base.yaml").write_text("split: val_seen\nout: inherited\nvlm: {max_new_tokens: 7, model: a}")
    text = """
        base: base.yaml
        out: runs/a
        episodes: [4332_0, 007, 12]
        seeds: [1, 2]
        sample: 5
        hfov: 70
        video: true
        quiet: true
        sliding: false
        agent_options: {speed: 2, name: "3", layers: [1, 2]}
    """
    from_file = parse_with_file(text)
    assert (from_file.out, from_file.split, from_file.seeds) == (Path("runs/a"), "val_seen", (1, 2))
    assert from_file.episodes == ("4332_0", "007", "12")
    arguments = "--split val_unseen --seed 0 --limit 2 --no-video --quiet --sliding --vlm.model b --out b --num-envs 2"
    overridden = parse_with_file(text, *arguments.split(), "--agent-options", "speed=3")
    assert overridden == dataclasses.replace(
        from_file,
        split="val_unseen",
        seeds=(),
        sample=None,
        limit=2,
        video=False,
        sliding=True,
        vlm=dataclasses.replace(from_file.vlm, model="b", max_new_tokens=7),
        out=Path("b"),
        slots=2,
        agent_options=("speed=3", 'name="3"', "layers=[1,2]"),
    )


def test_config_file_does_not_inherit_output_directory(parse_with_file, tmp_path, capsys):
    (tmp_path / "base.yaml").write_text("out: inherited")
    assert parse_with_file("base: base.yaml", "--out", "a").out == Path("a")
    with pytest.raises(SystemExit):
        parse_with_file("base: base.yaml")
    assert "--out" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max-steps: 3", "no setting `max-steps`. Did you mean `max_steps`"),
        ("limit: many", "Expected `int | null`.*limit"),
        ("episodes: [[1]]", "not valid YAML"),
        ("overwrite: true", "Pass --overwrite on the command line"),
        ("config: other.yaml", "Use `base`"),
        ("agent_options: {names: !!set {a}}", "must be valid JSON"),
        ("- limit", "holds no settings"),
    ],
)
def test_invalid_config_file_error_names_file_and_cause(parse_with_file, text, message):
    with pytest.raises(InputError, match=rf"eval\.yaml.*({message})"):
        parse_with_file(text, "--out", "a")


def test_episodes_are_selected_by_id_or_key(data, config):
    first, *_, last = load_episodes(data)
    result = evaluate(dataclasses.replace(config, sample=None, episodes=(last.id, first.key)))
    assert read_actions(config.out).keys() == {first.key, last.key}
    assert "Only a subset was run: 2 episodes." in result["departures"]
    with pytest.raises(InputError, match=r"no episode '9999'.*--limit"):
        load_episodes(data, episodes=("9999",))
    same_id = dataclasses.replace(first, scan="other")
    assert select_episodes([first, same_id], [same_id.key]) == [same_id]
    with pytest.raises(InputError, match=r"2 episodes have the id .* Pass SCAN/ID"):
        select_episodes([first, same_id], [first.id])


def test_sample_depends_on_sample_seed_only(data):
    default_sample = load_episodes(data, sample=5)
    assert load_episodes(data, sample=5, seed=3) == default_sample
    assert load_episodes(data, sample=5, sample_seed=3) != default_sample


def test_seed_sweep_equals_single_runs_and_resumes(data, tmp_path, capsys):
    agent = f"--agent={__name__}:ConstructorSeededAgent"
    command = ["eval", agent, f"--data={data}", "--sample=3", "--quiet"]
    main([*command, "--seed=2", f"--out={tmp_path / 'single'}"])
    sweep_command = [*command, f"--out={tmp_path / 'sweep'}", "--seeds", "1", "2"]
    main(sweep_command[:-1])
    main(sweep_command)
    first, second = (read_actions(tmp_path / "sweep" / name) for name in ("seed_1", "seed_2"))
    assert first.keys() == second.keys() and first != second
    assert second == read_actions(tmp_path / "single")
    assert capsys.readouterr().out.count("3 reused") == 1
    with pytest.raises(SystemExit, match="holds a single run"):
        main([*command, f"--out={tmp_path / 'single'}", "--seeds", "1"])


def test_checkpoint_sweep_runs_each_checkpoint_with_each_seed(generated, tmp_path):
    for training_directory, step in (("a/cma", 1), ("a/cma", 2), ("b/cma", 2)):
        save_checkpoint(tmp_path / training_directory, step)
    manifest_path = tmp_path / "b/cma/checkpoints/step_00000002/checkpoint.json"
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | {"digest": "other"}))
    checkpoints = [tmp_path / "a/cma/checkpoints/step_00000001", tmp_path / "a/cma", tmp_path / "b/cma"]
    config = EvalConfig(data=generated, out=tmp_path / "sweep", limit=1, quiet=True)
    results = evaluate_sweep(config, seeds=[0, 5], checkpoints=checkpoints)
    digests = {"cma_step_00000001": "d1", "cma_step_00000002_d2": "d2", "cma_step_00000002_other": "other"}
    assert {path: (read_run(path).identity["checkpoint"], read_run(path).identity["seed"]) for path in results} == {
        config.out / name / f"seed_{seed}": (digest, seed) for name, digest in digests.items() for seed in (0, 5)
    }
    with pytest.raises(InputError, match="checkpoints must be distinct"):
        evaluate_sweep(config, checkpoints=[tmp_path / "b/cma", manifest_path.parent])


@pytest.mark.parametrize(("seed", "seeds", "message"), [(0, [1, 1], "distinct"), (2, [1], "mutually exclusive")])
def test_invalid_seeds_are_rejected(config, seed, seeds, message):
    with pytest.raises(InputError, match=message):
        evaluate_sweep(dataclasses.replace(config, seed=seed), seeds=seeds)


def test_interrupted_overwrite_does_not_reuse_earlier_runs(config):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    def count_reused_episodes():
        return [result["provenance"]["reused_episodes"] for result in evaluate_sweep(config, seeds=[0, 1]).values()]

    evaluate_sweep(config, seeds=[0, 1])
    with pytest.raises(InputError, match="no agent"):
        evaluate_sweep(dataclasses.replace(config, overwrite=True, agent="misspelled"), seeds=[0, 1])
    assert count_reused_episodes() == [3, 3]
    with pytest.raises(KeyboardInterrupt):
        evaluate_sweep(dataclasses.replace(config, overwrite=True), seeds=[0, 1], on_result=raise_interrupt)
    assert count_reused_episodes() == [3, 0]
