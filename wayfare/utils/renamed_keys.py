"""The recipe keys and curves that were renamed: one table migrates stored settings and explains an old key's error."""

import dataclasses
import itertools
import typing
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from wayfare.errors import InputError
from wayfare.utils.versioning import Payload

RENAMED_KEYS = {
    # Every trainer
    "micro_batch": "micro_batch_size",
    "keep": "keep_latest_k",
    "exam": "validation",
    "start_from": "init_checkpoint",
    # optimizer
    "rate": "learning_rate",
    "clip": "max_grad_norm",
    "warmup": "warmup_ratio",
    # ppo
    "discount": "gamma",
    "smoothing": "gae_lambda",
    "ratio_clip": "clip_param",
    "entropy_weight": "entropy_coef",
    "horizon": "rollout_steps",
    # cma
    "also": "extra_splits",
    "wordings": "instructions_per_route",
    "inflection": "inflection_weight",
    "progress": "progress_loss_weight",
    "stop_within": "stop_radius",
    "least_count": "min_word_count",
    # dagger
    "expert_share": "beta",
    "stretch": "resample_interval",
    "after": "start_step",
    # vlm, and `folder` in navillm's tours
    "tower_rate": "vision_lr_scale",
    "lanes": "scenes_per_batch",
    "folder": "path",
    "most_answers": "max_answers",
    # grpo and vlm-grpo
    "group": "group_size",
    "kl": "kl_coef",
    "normalise": "normalize_advantages",
    "updates": "updates_per_rollout",
    "replies": "max_replies_per_episode",
    # navillm
    "terse": "compact_prompt",
    "summarised": "summary_fraction",
    "teach_choices": "train_action_heads",
    "sample_every": "student_forcing_every",
    "sample_after": "student_forcing_after",
    # speaker and speaker-grpo
    "wording": "prompt_style",
    "vtmod_rate": "vtmod_learning_rate",
    "gate_rate_scale": "gate_lr_scale",
    "most_kl": "max_kl",
}
"""Old field name to new. An entry applies to a config class that has the new field and not the old one, so `grpo.clip`
and the fields of a user's own config keep their names."""

_RENAMED_CURVES = {"train/gradient": "train/grad_norm", "train/rate": "train/learning_rate"}
_RENAMED_CURVES_BY_TRAINER = {
    "cma": {"train/lessons": "train/num_samples"},
    "navillm": {"train/right": "train/accuracy"},
    "vlm-grpo": {"train/surprise": "train/nll"},
}


def get_renamed_curves(trainer: str) -> dict[str, str]:
    """Return the new name of each curve that `trainer` logged under another name in version 1."""
    return _RENAMED_CURVES | _RENAMED_CURVES_BY_TRAINER.get(trainer, {})


class RejectsRenamedKeys:
    """Base of a config dataclass with renamed fields. An old name raises an error that gives the new name."""

    def __new__(cls, *_: object, **keywords: object) -> Self:
        for name in keywords:
            if new_name := _get_new_name(cls, name):
                raise InputError(f"{cls.__name__}: `{name}` was renamed to `{new_name}`. Use the new name.")
        return super().__new__(cls)

    def __init_subclass__(cls) -> None:
        # A subclass that overrides the default of an old name would otherwise define a field that nothing reads.
        for base, name in itertools.product(cls.__bases__, vars(cls).keys() & RENAMED_KEYS.keys()):
            if new_name := _get_new_name(base, name):
                raise InputError(f"{cls.__name__} sets `{name}`, which was renamed to `{new_name}`. Use the new name.")


class _OldKey(NamedTuple):
    block: Payload
    prefix: str
    name: str
    new_name: str


def migrate_keys(payload: Payload, config_class: type) -> Payload:
    """Replace the old keys of stored settings, at any depth and in place, and return `payload`."""
    for key in list(_iter_old_keys(payload, config_class, "")):
        key.block[key.new_name] = key.block.pop(key.name)
    return payload


def check_recipe_keys(payload: Payload, config_class: type) -> None:
    """Raise an InputError that lists every old key of a recipe with its new name."""
    changes = [
        f"`{key.prefix}{key.name}` was renamed to `{key.prefix}{key.new_name}`"
        for key in _iter_old_keys(payload, config_class, "")
    ]
    if changes:
        raise InputError(f"{'; '.join(changes)}. Use the new names, also in any `base` recipe.")


def check_flags(arguments: Iterable[str], config_class: type) -> None:
    """Raise an InputError that gives the new spelling of the first flag with an old key, such as `--mix.0.folder`."""
    for argument in arguments:
        if not argument.startswith("--"):
            continue
        flag = argument.partition("=")[0]
        annotation: object = config_class
        new_parts = []
        for part in flag.removeprefix("--").replace("-", "_").split("."):
            name = part.removeprefix("no_")
            new_name = _get_new_name(annotation, name) or name
            new_parts.append(part.removesuffix(name) + new_name)
            annotation = _get_child_annotation(annotation, new_name)
        new_flag = "--" + ".".join(new_parts).replace("_", "-")
        if new_flag != flag.replace("_", "-"):
            raise InputError(f"{flag} was renamed to {new_flag}. Use the new name.")


def _get_new_name(annotation: object, name: object) -> str | None:
    if not dataclasses.is_dataclass(annotation) or name not in RENAMED_KEYS:
        return None
    field_names = {field.name for field in dataclasses.fields(annotation)}
    new_name = RENAMED_KEYS[str(name)]
    return new_name if new_name in field_names and name not in field_names else None


def _get_child_annotation(annotation: object, key: object) -> object:
    """Return the type of a dataclass's field or of a container's items, without `| None`. None if it is unknown."""
    if dataclasses.is_dataclass(annotation):
        child = typing.get_type_hints(annotation).get(str(key))
    else:
        item_types = [argument for argument in typing.get_args(annotation) if argument is not Ellipsis]
        child = item_types[-1] if item_types else None
    if type(None) in typing.get_args(child):
        return next(argument for argument in typing.get_args(child) if argument is not type(None))
    return child


def _iter_old_keys(payload: object, annotation: object, prefix: str) -> Iterator[_OldKey]:
    if annotation is None:
        return
    if isinstance(payload, list):
        for index, item in enumerate(payload):
            yield from _iter_old_keys(item, _get_child_annotation(annotation, index), f"{prefix}{index}.")
    elif isinstance(payload, dict):
        for name, value in payload.items():
            new_name = _get_new_name(annotation, name)
            if new_name:
                yield _OldKey(payload, prefix, name, new_name)
            if isinstance(value, dict | list):
                child = _get_child_annotation(annotation, new_name or name)
                yield from _iter_old_keys(value, child, f"{prefix}{new_name or name}.")
