"""Draws training curves for the docs. It needs matplotlib.

python benchmarks/curves.py docs/images/ppo.png --curve train/reward --curve eval/sr PPO=runs/ppo-pointnav-small
"""

import argparse
from pathlib import Path

import orjson
from matplotlib.figure import Figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("runs", nargs="+", metavar="LABEL=FOLDER")
    parser.add_argument("--curve", action="append", required=True, help="a key of history.jsonl; one panel each")
    arguments = parser.parse_intermixed_args()
    figure = Figure(figsize=(3.4 * len(arguments.curve), 2.6), layout="constrained")
    panels = figure.subplots(1, len(arguments.curve), squeeze=False)[0]
    for number, run in enumerate(arguments.runs):
        label, _, folder = run.rpartition("=")
        lines = [orjson.loads(line) for line in (Path(folder) / "history.jsonl").read_bytes().splitlines()]
        for panel, name in zip(panels, arguments.curve, strict=True):
            if points := [(line["step"], line[name]) for line in lines if name in line]:
                style = {"color": f"C{number}", "linewidth": 1.2, "marker": "." if len(points) < 20 else ""}
                panel.plot(*zip(*points, strict=True), label=label, **style)
    for panel, name in zip(panels, arguments.curve, strict=True):
        panel.set(title=name, xlabel="update")
        panel.grid(alpha=0.3)
        panel.spines[["top", "right"]].set_visible(False)
    if len(arguments.runs) > 1:
        max(panels, key=lambda panel: len(panel.lines)).legend(frameon=False, fontsize=8)
    figure.savefig(arguments.picture, dpi=90)


if __name__ == "__main__":
    main()
