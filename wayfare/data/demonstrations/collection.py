"""`collect`: runs an agent, and stores its successful episodes as demonstrations."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from wayfare.agents import BatchAgent
from wayfare.agents.support import get_goal_type
from wayfare.agents.teacher.agent import TeacherAgent
from wayfare.envs import Environment
from wayfare.envs.base import BaseEnvironment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.errors import InputError
from wayfare.runs import Rollout, RunConfig, evaluate
from wayfare.runs.builders import (
    build_summary,
    create_agent,
    create_rollout,
    list_config_deviations,
    resolve_checkpoint,
)
from wayfare.runs.results import RunResult
from wayfare.tasks import Dataset, Episode, Record, Task
from wayfare.utils.versioning import Payload


@dataclass(frozen=True, kw_only=True)
class CollectConfig(RunConfig):
    """Collect demonstrations. Repeating an interrupted command resumes it."""

    split: str = "train"
    """The dataset's split."""
    agent: str | None = None
    """Any agent. By default teacher, which explores and asks, for object goals, and expert for other goals."""

    stores_meshes = True


def _resolve_default_agent(config: CollectConfig) -> CollectConfig:
    config = resolve_checkpoint(config)
    task = build_task(config)
    if task.on_graph:
        raise InputError(f"{task.name} is on a graph, and its paths are its demonstrations. Train on them directly.")
    default_agent = "teacher" if get_goal_type(task) in TeacherAgent.goal_types else "expert"
    return dataclasses.replace(config, agent=config.agent or default_agent)


@build_dataset.register
def _build_collection_dataset(config: CollectConfig, task: Task) -> Dataset:
    dataset = build_dataset.dispatch(RunConfig)(config, task)
    episode_without_goal = next((episode for episode in dataset.episodes if not episode.goals), None)
    if episode_without_goal:
        raise InputError(
            f"Episode {episode_without_goal.key} has no goal, so no success could be verified. "
            "Use a split other than test."
        )
    return dataset


@create_agent.register
def _create_collection_agent(config: CollectConfig) -> BatchAgent:
    if config.agent == "teacher":
        config = dataclasses.replace(config, agent=TeacherAgent)  # type: ignore[arg-type]
    return create_agent.dispatch(RunConfig)(config)


@create_rollout.register
def _create_collection_rollout(config: CollectConfig, env: BaseEnvironment, agent: BatchAgent) -> Rollout:
    if isinstance(agent, TeacherAgent):
        assert isinstance(env, Environment), "Graph tasks are rejected when the config is resolved."
        agent.attach_environment(env)
    return _CollectionRollout(env, agent)


@list_config_deviations.register
def _list_collection_deviations(config: CollectConfig, dataset: Dataset) -> list[str]:
    teacher_notes = (
        ["The teacher knows where the goal is. This is no agent's score."] if config.agent == "teacher" else []
    )
    return list_config_deviations.dispatch(RunConfig)(config, dataset) + teacher_notes


@build_summary.register
def _build_collection_summary(config: CollectConfig, result: Payload) -> Payload:
    return {"demonstrations": result["successes"]}


class _CollectionRollout(Rollout):
    """Stores each record's mesh digest even if nothing was rendered, since training renders from that mesh."""

    def run(self, jobs: Iterable[tuple[Episode, int]]) -> Iterator[Record]:
        mesh_digests: dict[str, dict[str, str]] = {}
        for record in super().run(jobs):
            scene_name = record.episode.scene
            if scene_name not in mesh_digests:
                scene = self.env.scene_cache.get_scene(self.env.scene_paths[scene_name])
                mesh_digests[scene_name] = {"mesh": scene.digest} if scene.files.mesh.is_file() else {}
            record.scene_digests |= mesh_digests[scene_name]
            yield record


def collect(config: CollectConfig) -> RunResult:
    """Run or resume a collection.

    Args:
        config: The task, episodes, agent and output directory.

    Returns:
        The content of `result.json`. Its `demonstrations` is the number of successful episodes.

    Raises:
        InputError: If the task is on a graph, an episode has no goal, or `config.out` holds a different run.
    """
    return evaluate(_resolve_default_agent(config))
