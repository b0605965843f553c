import json
import random
from pathlib import Path

import pytest

pytest.importorskip("tensorboard", reason="needs the extra `train`")

from test_docs import list_examples
from train import toy

from wayfare.cli import main
from wayfare.errors import InputError
from wayfare.train import read_recipe, train

CONFIGS = Path(__file__).parents[2] / "configs"
RECIPE = (
    f"trainer: {toy.NAME}\nsteps: 3\noptimizer:\n  learning_rate: 1e-3\n  max_grad_norm: 2\n"
    "mix:\n- name: a\n- weight: 3\n"
)


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_recipe_parses(path):
    assert read_recipe(path).out == Path("runs") / path.stem


def test_overrides_and_bases_change_only_named_fields(tmp_path, capsys):
    (tmp_path / "base.yaml").write_bytes(b"\xef\xbb\xbf" + RECIPE.replace("\n", "\r\n").encode())
    (tmp_path / "recipe é.YAML").write_text("base: base.yaml\noptimizer: {warmup_ratio: 0.5}\n")
    overrides = [
        "--out",
        str(tmp_path / "run"),
        "--optimizer.max_grad_norm",
        "5",
        "--mix.1.name",
        "b",
        "--batch-size",
        "2",
    ]
    main(["train", "--config", str(tmp_path / "recipe é.YAML"), *overrides])
    assert "Step 3 of 3" in capsys.readouterr().out
    settings = json.loads((tmp_path / "run" / "training.json").read_text())["settings"]
    assert settings["optimizer"].items() >= {"learning_rate": 1e-3, "max_grad_norm": 5, "warmup_ratio": 0.5}.items()
    assert settings["mix"] == [{"name": "a", "weight": 1}, {"name": "b", "weight": 3}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RECIPE + "batchsize: 2", "no setting `batchsize`. Did you mean `batch_size`"),
        (RECIPE.replace("max_grad_norm", "momentum"), "no setting `optimizer.momentum`"),
        (RECIPE.replace("weight", "wieght"), "no setting `mix.1.wieght`"),
        (RECIPE + "steps: 4", "a key is repeated"),
        (RECIPE + "seed: many", r"Expected `int`.*seed"),
        (RECIPE + "keep_latest_k: 0", r"keep_latest_k must be in \[1, .*got 0"),
        (RECIPE + "seed: &a 1\nkeep_latest_k: *a", "not an alias"),
        (RECIPE + "seed: !!python/name:os.getpid", "not valid YAML"),
        (RECIPE + "seed: " + "[" * 5000, "not valid YAML"),
        (RECIPE + "#" * 300_000, "over the limit"),
        ("base: recipe.yaml", "cyclic"),
        ("steps: 3", "names no `trainer`"),
        ("trainer: pop", "no trainer 'pop'"),
        ("", "holds no settings"),
    ],
    ids=lambda value: value[-20:],
)
def test_invalid_recipe_error_names_file_and_cause(tmp_path, text, message):
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"recipe\.yaml.*{message}"):
        read_recipe(tmp_path / "recipe.yaml")


def test_explicit_default_does_not_change_identity(tmp_path):
    (tmp_path / "short.yaml").write_text(RECIPE)
    (tmp_path / "long.yaml").write_text(RECIPE + "  name: ''\nseed: 0\n")
    assert read_recipe(tmp_path / "short.yaml").get_identity() == read_recipe(tmp_path / "long.yaml").get_identity()


def test_mutated_recipes_parse_or_raise_input_error(tmp_path):
    rng = random.Random(0)
    rejected_count = 0
    for _ in range(300):
        content = bytearray(RECIPE.encode())
        for _ in range(rng.randint(1, 3)):
            content[rng.randrange(len(toy.NAME) + 10, len(content))] = rng.choice(b" \n:-[]{}!?0e.~\xff\0")
        (tmp_path / "recipe.yaml").write_bytes(content)
        try:
            read_recipe(tmp_path / "recipe.yaml")
        except InputError:
            rejected_count += 1
    assert 200 < rejected_count < 300


def test_documented_custom_trainer_converges(tmp_path, monkeypatch):
    (tmp_path / "docs_trainer.py").write_text(list_examples("training.md")[0])
    (tmp_path / "compass.yaml").write_text("trainer: docs_trainer:Compass\nsteps: 100\noptimizer: {learning_rate: 0.1}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert train(read_recipe("compass.yaml"))["train/loss"] < 1e-3
