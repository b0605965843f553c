"""`wayfare collect`."""

from wayfare.agents.seeding import seed_global_generators
from wayfare.cli._results import finish_command, print_result
from wayfare.data.demonstrations import CollectConfig, collect

Config = CollectConfig


def run(config: Config) -> None:
    seed_global_generators(config.seed)
    result = collect(config)
    print_result(result)
    print(f"{result['demonstrations']} of {result['episodes']} episodes succeeded, and are demonstrations.")
    finish_command(result, config.out)
