"""The grouped `--help` of `wayfare eval` and `wayfare collect`. `--help-all` prints every field's docstring."""

import dataclasses
import textwrap
from collections.abc import Iterator, Mapping

_WIDTH = 100
_OPTION_WIDTH = 28

_OPTION_GROUPS = {
    "Main options": {
        "--task NAME": "benchmark: r2r-ce (default), rxr-ce, iign, objectnav, r2r, reverie, ...",
        "--agent NAME": "built-in agent (random, expert, frontier, vlm, ...) or file.py:Class",
        "--checkpoint PATH": "trained checkpoint or training directory; sets the agent and task",
        "--data PATH": "dataset directory (default: {data})",
        "--split NAME": "dataset split (default: {split})",
        "--out PATH": "output directory (required)",
        "--agent-options K=V ...": "keyword arguments for the agent",
        "--agent-python PATH": "run the agent class in another Python, 3.8 or later",
        "--agent-url URL": "use the agent of `wayfare serve agent` at ws://HOST:PORT",
        "--agent-timeout SECONDS": "with --agent-url: the limit on one step (default: {agent_timeout})",
        "--seed INT": "random seed (default: {seed})",
        "--config FILE": "YAML file of options; the command line overrides it",
        "--seeds INT ...": "one run per seed, in subdirectories of --out",
        "--checkpoints PATH ...": "one run per checkpoint, in subdirectories of --out",
    },
    "Episode selection": {
        "--limit INT": "run the first N episodes",
        "--sample INT": "run a random sample of N episodes, stratified by scene",
        "--sample-seed INT": "seed of --sample, independent of --seed (default: 0)",
        "--episodes ID ...": "run only these episodes, each as ID or SCAN/ID",
        "--scenes SCAN ...": "run only the episodes in these scans",
        "--languages CODE ...": "RxR: keep these languages, such as en or hi-IN",
    },
    "Simulator and parallelism": {
        "--backend NAME": "simulator: embedded (default) or habitat",
        "--device DEVICE": "rendering device: cpu (default), cuda or cuda:N",
        "--slots, --num-envs INT": "parallel environments per worker",
        "--workers INT": "worker processes, each with its own agent and GPU",
        "--ray ADDRESS": "run the workers on a Ray cluster: HOST:PORT or auto",
    },
    "Output and resuming": {
        "--video": "render a video of each episode",
        "--overwrite": "delete the run in --out and restart",
        "--allow-changes": "resume although code, weights or scenes have changed",
        "--quiet": "hide progress",
    },
    "Ablations and robustness": {
        "--shuffle-instructions": "control: give each episode another route's instruction",
        "--corrupt NAME ...": "also run with these image corruptions, and report the score drops",
        "--msp": "IIGN and IGN: also run smaller dialog budgets, and report MSP",
    },
}
_ADVANCED_GROUPS = {
    "Task overrides": "resolution hfov projection camera-height camera-pitch "
    "agent-height agent-radius sliding max-steps panorama waypoints dialog-budget "
    "corruption velocity teleport",
    "Dataset files": "episode-file ground-truth-file roles features object-features",
    "Habitat and navmeshes": "bake habitat-python habitat-workers habitat-timeout",
    "Perception models": "perception detector segmenter scorer detection-threshold perceive-every perception-device",
}
_NESTED_TITLES = {"noise": "Noise", "oracle": "Dialog oracle", "vlm": "Vision-language model agent"}


def format_help(command: str, config_class: type) -> str:
    """Return the common options with one-line descriptions, followed by the names of all other options."""
    defaults = {field.name: field.default for field in dataclasses.fields(config_class)}
    remaining_flags = dict.fromkeys(_iter_flags(config_class))
    lines = [f"usage: wayfare {command} --out PATH [OPTIONS]", "", str(config_class.__doc__)]
    for title, options in _OPTION_GROUPS.items():
        rows = []
        for option, description in options.items():
            flag = option.split()[0].rstrip(",")
            if flag in remaining_flags:
                del remaining_flags[flag]
                rows.append(f"  {option:<{_OPTION_WIDTH}}{description.format_map(defaults)}")
        lines += ["", f"{title}:", *rows]
    flags_by_title: dict[str, list[str]] = {}
    title_by_name = {name: title for title, names in _ADVANCED_GROUPS.items() for name in names.split()}
    for flag in remaining_flags:
        flags_by_title.setdefault(_get_group_title(flag, title_by_name), []).append(flag)
    lines += ["", f"Advanced options (`wayfare {command} --help-all` describes every option):"]
    for title, flags in flags_by_title.items():
        text = f"  {title}: {' '.join(flags)}"
        lines += textwrap.wrap(text, _WIDTH, subsequent_indent="    ", break_on_hyphens=False)
    return "\n".join(lines)


def _get_group_title(flag: str, title_by_name: Mapping[str, str]) -> str:
    name = flag.removeprefix("--").partition(".")[0]
    return title_by_name.get(name) or _NESTED_TITLES.get(name, "Other")


def _iter_flags(config_class: type, prefix: str = "") -> Iterator[str]:
    """Yield the flag that tyro derives from each field."""
    for field in dataclasses.fields(config_class):
        name = field.name.replace("_", "-")
        if isinstance(field.type, type) and dataclasses.is_dataclass(field.type):
            yield from _iter_flags(field.type, f"{prefix}{name}.")
        elif field.type is bool and field.default is True:
            yield f"--{prefix}no-{name}"
        else:
            yield f"--{prefix}{name}"
