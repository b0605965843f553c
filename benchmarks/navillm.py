"""Trains the small NaviLLM with each kind of geometry, or with and without room tours, and scores it on unseen houses.

python benchmarks/navillm.py geometry --data DATA --unseen UNSEEN --out DIR
python benchmarks/navillm.py tours --data DATA --unseen UNSEEN --tours TOURS --out DIR

Repeating a command resumes it.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from wayfare.runs import EvalConfig, evaluate
from wayfare.train import read_recipe, train
from wayfare.train.navillm.config import NavillmConfig, NavillmMixtureEntry
from wayfare.viz import compare

CONFIGS = Path(__file__).parents[1] / "configs"


def load_recipe(name: str, arguments: argparse.Namespace) -> NavillmConfig:
    config = read_recipe(CONFIGS / f"navillm-{name}.yaml")
    env = replace(config.env, data=arguments.data)
    return replace(config, env=env, tours=replace(config.tours, path=arguments.tours), quiet=True)


def train_model(config: NavillmConfig, output_directory: Path) -> Path:
    result = train(replace(config, out=output_directory))
    print(f"{output_directory.name}: trained in {result['cpu_seconds'] / 60:.1f} CPU minutes", flush=True)
    return output_directory


def evaluate_and_print(
    name: str, arguments: argparse.Namespace, baselines: tuple[str, ...] = (), **options: object
) -> None:
    """Print SR and SPL, and the paired differences in SR from some earlier runs."""
    runs = arguments.out / "scores"
    options = {"task": "r2r", "data": arguments.unseen, "sample": arguments.episodes, "quiet": True} | options
    result = evaluate(EvalConfig(out=runs / name, **options))
    means = result["metrics"]
    intervals = result["intervals"]
    parts = ["{} {:.3f} ({:.3f} to {:.3f})".format(key, means[key], *intervals[key]) for key in ("sr", "spl")]
    for baseline in baselines:
        change = compare(runs / baseline, runs / name).metrics["sr"]
        parts.append("less {} {:+.3f} ({:+.3f} to {:+.3f})".format(baseline, change.change, *change.interval))
    print(f"{name}: {', '.join(parts)}", flush=True)


def run_geometry_study(arguments: argparse.Namespace) -> None:
    config = load_recipe("small", arguments)
    for mode in ("both", "explicit", "implicit"):
        output_directory = train_model(
            replace(config, model=replace(config.model, geometry=mode)), arguments.out / mode
        )
        evaluate_and_print(mode, arguments, () if mode == "both" else ("both",), checkpoint=output_directory)
        evaluate_and_print(f"{mode}-shuffled", arguments, checkpoint=output_directory, shuffle_instructions=True)


def run_tours_study(arguments: argparse.Namespace) -> None:
    """Every arm that has simulator episodes gets the same number of them, in as many updates. Tours come on top."""
    pretrain_config = load_recipe("small-pretrain", arguments)
    finetune_config = load_recipe("small-tours", arguments)
    output_directory = arguments.out
    routes, actions, descriptions = (
        NavillmMixtureEntry(task=task) for task in ("r2r", "tour_actions", "tour_descriptions")
    )

    pretrained = train_model(
        replace(pretrain_config, mix=(routes,), batch_size=16), output_directory / "pretrained-simulator"
    )
    simulator_checkpoint = train_model(
        replace(finetune_config, mix=(routes,), batch_size=32, init_checkpoint=pretrained),
        output_directory / "simulator",
    )
    evaluate_and_print("simulator", arguments, checkpoint=simulator_checkpoint)

    finetune_config = replace(
        finetune_config, init_checkpoint=train_model(pretrain_config, output_directory / "pretrained")
    )
    for clips, baselines in (("reconstructed", ("simulator",)), ("all", ("simulator", "reconstructed"))):
        mixed = train_model(
            replace(finetune_config, tours=replace(finetune_config.tours, clips=clips)), output_directory / clips
        )
        evaluate_and_print(clips, arguments, baselines, checkpoint=mixed)

    pretrained = train_model(
        replace(pretrain_config, mix=(actions, descriptions)), output_directory / "pretrained-tours"
    )
    zero_shot = train_model(
        replace(finetune_config, mix=(actions,), batch_size=32, init_checkpoint=pretrained),
        output_directory / "tours-alone",
    )
    evaluate_and_print("tours-alone", arguments, ("random",), checkpoint=zero_shot)
    evaluate_and_print(
        "tours-alone-shuffled", arguments, ("tours-alone",), checkpoint=zero_shot, shuffle_instructions=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=("geometry", "tours"))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--unseen", type=Path, required=True, help="the data directory whose val_unseen is scored")
    parser.add_argument("--tours", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--episodes", type=int, default=600, help="of val_unseen")
    arguments = parser.parse_args()
    evaluate_and_print("random", arguments, agent="random")
    for study in arguments.studies:
        {"geometry": run_geometry_study, "tours": run_tours_study}[study](arguments)


if __name__ == "__main__":
    main()
