"""`wayfare score`."""

from wayfare.cli._results import finish_command, print_result
from wayfare.runs.scoring import ScoreConfig, score_predictions

Config = ScoreConfig


def run(config: ScoreConfig) -> None:
    result = score_predictions(config)
    print_result(result)
    finish_command(result, config.out)
