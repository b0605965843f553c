"""`SlotState`: a snapshot of one slot, from which its episode can continue in any slot."""

from dataclasses import dataclass

import numpy as np

from wayfare.tasks import Episode, Task


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SlotState:
    """A result of `get_state`. It shares no mutable data with an environment, and can be restored repeatedly."""

    task: Task
    backend: str
    scene_digest: str
    """The hash of the scene's navmesh or graph."""
    episode: Episode
    seed: int
    status: dict[str, np.ndarray]
    """The slot's row of each `status` column."""
    payload: object
    """What only the environment's own class can read, such as the trajectory and the dialog."""

    def __repr__(self) -> str:
        return f"SlotState(episode={self.episode.key!r}, actions={self.status['actions']})"
