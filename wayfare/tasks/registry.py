"""The `Benchmark` dataclass, which holds everything specific to a dataset, and its registry by `Task.dataset`."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from wayfare.errors import InputError
from wayfare.sim.graph import ViewpointGraph
from wayfare.tasks.episodes import Episode
from wayfare.tasks.layouts import GRAPH_LAYOUTS, LAYOUTS, DatasetLayout
from wayfare.tasks.records import Record
from wayfare.tasks.releases import Release
from wayfare.tasks.splits import SplitContents, SplitRequest


@dataclass(frozen=True, kw_only=True)
class GraphRules:
    """How a benchmark on viewpoint graphs scores a trajectory. The defaults are R2R's."""

    has_objects: bool = False
    """Whether the agent also chooses an object when it stops."""
    succeeds_at_ends: bool = False
    """Whether success is stopping at a viewpoint that shows the object, rather than near the path's end."""
    seeks_ends: bool = False
    """Whether the shortest-path expert goes to the nearest of `GraphRoute.ends`, rather than to the path's end."""
    compute_metrics: Callable[[Record, ViewpointGraph], dict[str, float]] | None = None
    """Further metrics of an episode with a goal. `record.metrics` already has SR, SPL, OS and NE."""
    get_leaderboard_ids: Callable[[Sequence[Episode]], dict[str, int | str]] | None = None
    """By episode id, the id that the leaderboard uses, if that differs."""


@dataclass(frozen=True, kw_only=True)
class SubmissionFormat:
    """A leaderboard's file."""

    file_name: str
    write: Callable[[Iterable[Record], Sequence[Episode], Collection[str]], bytes]
    """Serializes the records, given all of the dataset's episodes and the names of its unavailable metrics."""
    is_server_closed: bool = False


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """A dataset's files, reader, rules and submission format. Several tasks may share one."""

    name: str
    """The value of `Task.dataset` that selects it."""
    layout: DatasetLayout
    read_episodes: Callable[[SplitRequest], SplitContents]
    releases: tuple[Release, ...] = ()
    """The known releases. The first that matches the files is named in results."""
    has_instructions: bool = False
    """Whether every episode must have an instruction."""
    has_hidden_goals: bool = True
    """Whether a split may have no goals, as test splits do."""
    languages: tuple[str, ...] = ()
    """The languages of the whole dataset, if it has several."""
    graph: GraphRules | None = None
    """None for a benchmark on navmeshes."""
    submission: SubmissionFormat | None = None


BENCHMARKS: dict[str, Benchmark] = {}


def register_benchmark(benchmark: Benchmark) -> None:
    """Make a benchmark available to the tasks whose `dataset` is its name.

    Args:
        benchmark: The benchmark. Register it in the module that defines the task, which every worker imports.

    Raises:
        InputError: If that name is already registered.
    """
    if benchmark.name in BENCHMARKS:
        raise InputError(f"A benchmark named {benchmark.name!r} is already registered. Choose another name.")
    BENCHMARKS[benchmark.name] = benchmark
    LAYOUTS[benchmark.name] = benchmark.layout
    if benchmark.graph:
        GRAPH_LAYOUTS[benchmark.name] = benchmark.layout


def get_benchmark(name: str) -> Benchmark:
    """Return a registered benchmark.

    Raises:
        InputError: If `name` is not registered.
    """
    if name not in BENCHMARKS:
        raise InputError(f"dataset must be one of {', '.join(BENCHMARKS)}, got {name!r}. See register_benchmark.")
    return BENCHMARKS[name]
