"""The episodes of one scene, task and split, in their stored format."""

from dataclasses import dataclass, field

from wayfare.data.generation.episodes.validation import ValidatedEpisode
from wayfare.utils.versioning import Payload


@dataclass(kw_only=True)
class EpisodeShard:
    """JSON-serializable episodes, and their ground truth by episode id."""

    episodes: list[Payload] = field(default_factory=list)
    ground_truth: dict[str, Payload] = field(default_factory=dict)
    extras: Payload = field(default_factory=dict)
    """Additional top-level keys, for datasets with one file per scene."""
    route_count: int
    """The number of distinct routes. In R2R, several episodes share one."""
    dropped_count: int
    """The number of candidates that the expert failed to complete."""

    @property
    def size(self) -> int:
        """The number of episodes. On graphs, one entry contains all instructions of its route."""
        return sum(len(entry.get("instructions", [entry])) for entry in self.episodes)

    def add_episode(self, episode_id: int | str, validated: ValidatedEpisode, fields: Payload, **info: object) -> None:
        """Append an episode, with the keys that all formats share and the format-specific `fields`."""
        episode = validated.episode
        locations = validated.locations
        common = {
            "episode_id": episode_id,
            "scene_id": episode.scene,
            "start_position": episode.start_position,
            "start_rotation": episode.start_rotation,
            "info": {"geodesic_distance": validated.distance, **info},
        }
        self.episodes.append(common | fields)
        ground_truth = {"actions": validated.actions, "forward_steps": len(locations) - 1, "locations": locations}
        self.ground_truth[str(episode_id)] = ground_truth
