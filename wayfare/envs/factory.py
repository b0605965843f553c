"""Creates the environment that a task requires."""

from collections.abc import Iterable, Sequence

from wayfare.envs.base import BaseEnvironment
from wayfare.envs.config import EnvConfig
from wayfare.envs.continuous.env import Environment
from wayfare.envs.graph import GraphEnvironment
from wayfare.sim import Sensor
from wayfare.tasks import Dataset, Task


def open_environment(
    task: Task,
    dataset: Dataset,
    slots: int = 1,
    sensors: Iterable[str] | None = None,
    config: EnvConfig | None = None,
    spare_cameras: Sequence[Sensor] = (),
) -> BaseEnvironment:
    """Create a graph or continuous environment. The caller closes it.

    Args:
        task: The task definition.
        dataset: The episodes that may be run, and their scene files.
        slots: The number of episodes that can run in parallel.
        sensors: Observations in addition to the standard keys. The default is `rgb` and `depth`. Graph datasets rarely
            include meshes, so there the default is `features` if `config.features` is set, and otherwise none.
        config: The simulator, oracle and corruption settings.
        spare_cameras: Cameras that are not observed, but can be rendered on request.

    Returns:
        A `GraphEnvironment` if the task is on viewpoint graphs, and otherwise an `Environment`.

    Raises:
        InputError: A sensor is unknown, or a required file is missing.
    """
    config = config or EnvConfig()
    if task.on_graph:
        if sensors is None:
            sensors = ["features"] if config.features else []
        return GraphEnvironment(task, dataset, slots, sensors, config, spare_cameras)
    sensors = ("rgb", "depth") if sensors is None else sensors
    return Environment(task, dataset, slots, sensors, config, spare_cameras, config.oracle)
