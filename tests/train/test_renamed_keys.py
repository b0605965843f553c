"""An old recipe key is refused with its new name, wherever it is given."""

import dataclasses
import re
import typing
from pathlib import Path

import pytest

pytest.importorskip("tensorboard", reason="needs the extra `train`")

from wayfare.cli import train as train_command
from wayfare.errors import InputError
from wayfare.train import OptimizerConfig, TrainConfig, read_recipe
from wayfare.train.registry import TRAINERS, get_trainer_class
from wayfare.utils.renamed_keys import RENAMED_KEYS, migrate_keys

CONFIGS = Path(__file__).parents[2] / "configs"


def iter_config_classes(annotation):
    if dataclasses.is_dataclass(annotation):
        yield annotation
        children = [typing.get_type_hints(annotation)[field.name] for field in dataclasses.fields(annotation)]
    else:
        children = typing.get_args(annotation)
    for child in children:
        yield from iter_config_classes(child)


def test_every_old_python_keyword_is_refused_with_the_new_name():
    classes = {
        config_class for name in TRAINERS for config_class in iter_config_classes(get_trainer_class(name).Config)
    }
    for old_name, new_name in RENAMED_KEYS.items():
        owners = [owner for owner in classes if new_name in owner.__dataclass_fields__]
        assert owners, new_name
        for owner in owners:
            with pytest.raises(InputError, match=f"`{old_name}` was renamed to `{new_name}`"):
                owner(**{old_name: 1})
    with pytest.raises(InputError, match="`rate` was renamed to `learning_rate`"):
        dataclasses.replace(OptimizerConfig(), rate=0.1)


def test_recipe_error_lists_every_old_key(tmp_path):
    path = tmp_path / "old.yaml"
    path.write_text("trainer: vlm\nmix: [{path: a}, {folder: b}]\nexam: {episodes: 0}\nsamples: {stop_within: 1}")
    message = "old.yaml: `mix.1.folder` was renamed to `mix.1.path`; `exam` was renamed to `validation`. "
    with pytest.raises(InputError, match=re.escape(message)):
        read_recipe(path)


@pytest.mark.parametrize(
    ("recipe", "argument", "expected"),
    [
        ("ppo-pointnav", "--optimizer.rate", "--optimizer.learning-rate"),
        ("ppo-pointnav", "--micro_batch=2", "--micro-batch-size"),
        ("ppo-pointnav", "--exam.max-steps", "--validation.max-steps"),
        ("vlm-small", "--mix.0.folder", "--mix.0.path"),
        ("navillm-small", "--no-teach-choices", "--no-train-action-heads"),
        ("navillm-small", "--model.no-terse", "--model.no-compact-prompt"),
    ],
)
def test_old_flag_is_refused_with_the_new_flag(recipe, argument, expected):
    with pytest.raises(InputError, match=f"was renamed to {re.escape(expected)}\\. "):
        train_command.read(["--config", str(CONFIGS / f"{recipe}.yaml"), argument])


def test_key_that_another_class_kept_is_accepted():
    config = train_command.read(["--config", str(CONFIGS / "vlm-grpo-small.yaml"), "--grpo.clip", "0.3"])
    assert config.grpo.clip == 0.3


def test_fields_of_a_custom_config_keep_their_names():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class CustomConfig(TrainConfig):
        horizon: int = 1
        by_stage: dict[str, OptimizerConfig | None] = dataclasses.field(default_factory=dict)

    assert CustomConfig(horizon=2).horizon == 2
    stored = {"horizon": 2, "keep": 3, "by_stage": {"rate": {"rate": 0.1}}}
    expected = {"horizon": 2, "keep_latest_k": 3, "by_stage": {"rate": {"learning_rate": 0.1}}}
    assert migrate_keys(stored, CustomConfig) == expected


def test_subclass_that_overrides_an_old_default_is_refused():
    with pytest.raises(InputError, match="sets `micro_batch`, which was renamed to `micro_batch_size`"):

        class CustomConfig(TrainConfig):
            micro_batch: int = 4
