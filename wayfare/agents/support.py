"""Classifies tasks by action space and goal type, which are the terms in which agents declare their support."""

from collections.abc import Collection
from typing import Literal, get_args

from wayfare.errors import InputError
from wayfare.tasks import PRESETS, Task

ActionSpaceType = Literal["continuous", "graph"]
"""Steps and turns on a navmesh, or moves between the viewpoints of a graph."""
GoalType = Literal["point", "instruction", "category", "instance"]
"""Coordinates, the end of a described route, any object of a category, or one described object."""

ACTION_SPACE_TYPES: tuple[ActionSpaceType, ...] = get_args(ActionSpaceType)
GOAL_TYPES: tuple[GoalType, ...] = get_args(GoalType)


def get_action_space_type(task: Task) -> ActionSpaceType:
    """Return the type of the task's action space."""
    return "graph" if task.on_graph else "continuous"


def get_goal_type(task: Task) -> GoalType:
    """Return how the task's benchmark specifies a goal."""
    benchmark = task.benchmark
    if task.on_graph or (benchmark.layout.goals == "point" and benchmark.has_instructions):
        return "instruction"
    return benchmark.layout.goals


def check_task_support(agent: object, task: Task, name: str | None = None) -> None:
    """Check a task against an agent's `action_space_types` and `goal_types`. A missing attribute allows every type.

    Args:
        agent: An agent or its class.
        task: The task to run.
        name: The agent's name in the error message. By default its class name.

    Raises:
        InputError: If the agent does not support the task. The message lists the presets that it supports.
    """
    action_space_types: Collection[str] = getattr(agent, "action_space_types", ACTION_SPACE_TYPES)
    goal_types: Collection[str] = getattr(agent, "goal_types", GOAL_TYPES)

    def find_conflict(candidate: Task) -> str | None:
        if get_action_space_type(candidate) not in action_space_types:
            if candidate.on_graph:
                return f"does not run on the viewpoint graphs of {candidate.name}"
            return f"needs viewpoint graphs, and {candidate.name} has none"
        if get_goal_type(candidate) not in goal_types:
            return (
                f"supports goals of type {', '.join(goal_types)}, "
                f"but {candidate.name} has goals of type {get_goal_type(candidate)}"
            )
        return None

    conflict = find_conflict(task)
    if conflict:
        name = name or (agent if isinstance(agent, type) else type(agent)).__name__
        supported = ", ".join(key for key, preset in PRESETS.items() if find_conflict(preset) is None)
        raise InputError(f"Agent {name!r} {conflict}. Choose another agent, or one of these tasks: {supported}.")
