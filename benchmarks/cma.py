"""Measures what a `cma` recipe costs a frame, in CPU time, on a few routes.

python benchmarks/cma.py --config configs/cma-r2r-bc.yaml --data DATA --limit 15
"""

import argparse
import resource
import time
from dataclasses import replace
from pathlib import Path

from wayfare.train import DistributedContext, read_recipe
from wayfare.train.cma.trainer import CmaTrainer
from wayfare.train.step import TrainStep
from wayfare.train.validation import ValidationConfig


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--limit", type=int, default=15, help="episodes")
    parser.add_argument("--steps", type=int, default=3)
    arguments = parser.parse_args()
    config = read_recipe(arguments.config)
    env = replace(config.env, data=arguments.data, limit=arguments.limit)
    config = replace(config, env=env, validation=ValidationConfig(episodes=0), quiet=True)
    trainer = CmaTrainer(config, DistributedContext(config))
    train_step = TrainStep(trainer)

    start_time = time.process_time()
    trainer.start()
    render_seconds = time.process_time() - start_time
    batch = trainer.batch(0, range(config.batch_size))
    frame_count = sum(map(len, trainer.samples))
    train_step.run_step(0)
    start_time = time.process_time()
    for step in range(1, arguments.steps + 1):
        train_step.run_step(step)
    step_seconds = (time.process_time() - start_time) / arguments.steps
    print(f"{sum(tensor.numel() for tensor in trainer.model.parameters()):,} trained parameters")
    print(f"Drawing and the backbone: {1000 * render_seconds / frame_count:.2f} ms a frame")
    print(f"Cache: {sum(tensor[0].nbytes for tensor in batch.frame_features) / 1000:.1f} kB a frame")
    print(f"An update: {step_seconds:.2f} s, at {frame_count / len(trainer.samples):.0f} frames a route")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")


if __name__ == "__main__":
    main()
