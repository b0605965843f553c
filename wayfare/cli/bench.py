"""`wayfare bench`."""

import orjson

from wayfare.checks.bench import BenchConfig, describe_hardware, run_benchmark
from wayfare.cli._results import print_table
from wayfare.utils.progress import ProgressBar, get_console

Config = BenchConfig


def run(config: BenchConfig) -> None:
    rows = []
    with ProgressBar("Timing", len(set(config.cases)) * len(config.slots)) as progress:
        for row in run_benchmark(config):
            rows.append(row)
            progress.advance()
    hardware = describe_hardware(config)
    if config.json:
        print(orjson.dumps({"version": 1, "machine": hardware, "rows": rows}, option=orjson.OPT_INDENT_2).decode())
        return
    cells = [{"case": row["case"], "slots": str(row["slots"])} for row in rows]
    for row, cell in zip(rows, cells, strict=True):
        for backend in (name for name in ("embedded", "habitat") if name in row):
            cell[f"{backend} steps/s"] = f"{row[backend]['steps_per_second']:,.0f}"
            cell[f"{backend} open"] = f"{row[backend]['open_seconds']:.2f} s"
        cell |= {"ratio": f"{row['ratio']:.1f}×"} if "ratio" in row else {}
    get_console().print(f"{config.task} on {hardware['device']}, {hardware['threads']} threads", style="bold")
    print_table(list(cells[0] if cells else ()), (list(cell.values()) for cell in cells))
