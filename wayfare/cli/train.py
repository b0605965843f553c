"""`wayfare train`."""

import argparse
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wayfare.cli import parse_arguments
from wayfare.errors import InputError
from wayfare.plugins import RECIPES
from wayfare.utils.output_directory import FINGERPRINTS
from wayfare.utils.renamed_keys import check_flags
from wayfare.utils.terminal import escape_line


def read(arguments: Sequence[str]) -> Any:
    """Read the recipe, whose trainer decides what the other arguments may be."""
    parser = argparse.ArgumentParser(
        "wayfare train",
        usage="wayfare train --config FILE [--setting.name VALUE ...]",
        description="Train from a recipe. Repeating an interrupted command resumes it.",
        epilog="With --config, --help lists that recipe's settings. Override any: --optimizer.learning-rate 1e-4.",
        add_help=False,
        allow_abbrev=False,
    )
    parser.add_argument("--config", metavar="FILE", help="a YAML recipe, such as configs/cma-bc-small.yaml")
    known, overrides = parser.parse_known_args(arguments)
    if not known.config:
        parser.print_help()
        parser.exit(0 if {"-h", "--help"} & set(overrides) else 2)
    path = Path(known.config).expanduser()
    if not path.exists() and (RECIPES / path.name).is_file():
        copy = shlex.join(["cp", "-rn", str(RECIPES), "."])
        raise InputError(
            f"There is no {path}. Copy Wayfare's recipes here with `{copy}`, and give configs/{path.name}."
        )
    from wayfare.train import read_recipe

    recipe = read_recipe(known.config)
    check_flags(overrides, type(recipe))
    config = parse_arguments("train --config FILE", type(recipe), overrides, default=recipe)
    if config.trainer != recipe.trainer:
        raise InputError(f"{known.config} is for the trainer {recipe.trainer}. Give a recipe for {config.trainer}.")
    return config


def run(config: Any) -> None:
    import torch

    from wayfare.train import train

    result = train(config)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    if os.environ.get("RANK", "0") == "0":
        for name, value in result.items():
            if name == "train/loss" or name.startswith("eval/"):
                print(f"{name} {value:.4f}")
        if step_counts := result.get("steps_by_input_version"):
            print(f"Steps by version of the inputs, oldest first: {', '.join(map(str, step_counts))} ({FINGERPRINTS})")
        if best := result.get("best"):
            score = f"{best['metric']} {best['score']:.4f}"
            print(escape_line(f"The best checkpoint, step {best['step']} with {score}, is in {best['checkpoint']}"))
        print(escape_line(f"Step {result['step']} of {config.steps} is in {result['checkpoint']}"))
