"""`wayfare play`."""

from wayfare.cli._results import finish_command, print_result
from wayfare.viz.play import PlayConfig, play_episodes

Config = PlayConfig


def run(config: PlayConfig) -> None:
    def print_url(url: str) -> None:
        print(f"Open {url}\nEach episode is saved when it ends. Press Ctrl-C to exit.", flush=True)

    result = play_episodes(config, print_url)
    print_result(result)
    finish_command(result, config.out.expanduser())
