"""The episode files of R2R, REVERIE, SOON and CVDN. Unknown keys are ignored."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from wayfare.errors import InputError
from wayfare.tasks.continuous.readers import Id, Number
from wayfare.tasks.episodes import Episode, GraphRoute
from wayfare.tasks.splits import SplitContents, SplitRequest, check_unique_keys
from wayfare.utils.files import parse_json

CORNERS = ("left_top", "right_top", "right_bottom", "left_bottom")
SOON_HEADING = 1.52
MAX_DIALOG_WORDS = 128

_ViewpointPath = Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]


class GraphItem(msgspec.Struct, kw_only=True):
    """One element of an episode file, which holds one or more episodes."""

    scan: Annotated[str, msgspec.Meta(pattern=r"^[^/\\\x00]+$")]
    scene_id: str | None = None
    generated: dict[str, Any] | None = None

    def build_episodes(self, split: str, instruction_counts: Counter[str]) -> Iterator[Episode]:
        """Yield the item's episodes, without positions. `instruction_counts` has the running count per route."""
        raise NotImplementedError

    def _build_episode(
        self, episode_id: Id, route_id: Id, instruction: str, graph: GraphRoute, category: str = ""
    ) -> Episode:
        return Episode(
            id=str(episode_id),
            scan=self.scan,
            scene=self.scene_id or f"mp3d/{self.scan}/{self.scan}.glb",
            start_position=(0, 0, 0),
            start_rotation=(0, 0, 0, 1),
            goals=[],
            category=category,
            instruction=instruction,
            route=str(route_id),
            graph=graph,
        )


class R2RItem(GraphItem):
    path_id: Id
    path: _ViewpointPath
    heading: Number
    instructions: list[str]
    object_id: Id | None = msgspec.field(default=None, name="objId")

    def __post_init__(self) -> None:
        if self.object_id is not None:
            raise ValueError("Object seeks the object in `objId`, so the file is for the task reverie")

    def build_episodes(self, split: str, instruction_counts: Counter[str]) -> Iterator[Episode]:
        route = GraphRoute(path=self.path, heading=self.heading)
        for index, text in enumerate(self.instructions):
            yield self._build_episode(f"{self.path_id}_{index}", self.path_id, text, route)


class ReverieItem(GraphItem):
    path: _ViewpointPath
    heading: Number
    instructions: list[str]
    id: Id | None = None
    path_id: Id | None = None
    object_id: Id | None = msgspec.field(default=None, name="objId")

    def __post_init__(self) -> None:
        if self.id is None and self.path_id is None:
            raise ValueError("Object has neither `id` nor `path_id`")
        if self.object_id is None and len(self.path) > 1:
            raise ValueError("Object has a path to a goal and no `objId`")

    def build_episodes(self, split: str, instruction_counts: Counter[str]) -> Iterator[Episode]:
        name = f"{self.path_id}_{self.object_id}" if self.id is None else self.id
        object_id = "" if self.object_id is None else str(self.object_id)
        route = GraphRoute(path=self.path, heading=self.heading, object_id=object_id)
        for index, text in enumerate(self.instructions):
            yield self._build_episode(f"{name}_{index}", name if self.path_id is None else self.path_id, text, route)


class _Direction(msgspec.Struct):
    heading: Number
    elevation: Number


_Outline = msgspec.defstruct("_Outline", [(name, _Direction) for name in CORNERS])


class _PseudoLabel(msgspec.Struct):
    obj_id: Id | None = None


class _SoonBox(msgspec.Struct):
    image_id: str
    target: _Outline  # type: ignore[valid-type]
    pseudo_label: _PseudoLabel | None = None


class _SoonInstruction(msgspec.Struct):
    full: str


class SoonItem(GraphItem):
    path_id: Id
    path: _ViewpointPath
    instructions: list[_SoonInstruction]
    bboxes: list[_SoonBox] = []

    def build_episodes(self, split: str, instruction_counts: Counter[str]) -> Iterator[Episode]:
        boxes_by_viewpoint = {item.image_id: item for item in self.bboxes}
        corners = [msgspec.structs.astuple(item.target) for item in boxes_by_viewpoint.values()]
        labels = [item.pseudo_label and item.pseudo_label.obj_id for item in boxes_by_viewpoint.values()]
        route = GraphRoute(
            path=self.path,
            heading=None if split == "train" else SOON_HEADING,
            ends=tuple(boxes_by_viewpoint),
            outlines=tuple(tuple((item.heading, item.elevation) for item in outline) for outline in corners),
            labels=tuple("" if item is None else str(item) for item in labels),
        )
        for text in self.instructions:
            # A `path_id` can occur on several lines, so its instruction numbering continues across them.
            yield self._build_episode(
                f"{self.path_id}_{instruction_counts[str(self.path_id)]}", self.path_id, text.full, route
            )
            instruction_counts[str(self.path_id)] += 1


class _StartViewpoint(msgspec.Struct):
    pano: str
    heading: Number


class _DialogTurn(msgspec.Struct):
    role: Literal["navigator", "oracle"]
    message: str


class CvdnItem(GraphItem):
    inst_idx: int
    target: str
    start_pano: _StartViewpoint
    dialog_history: list[_DialogTurn]
    planner_path: tuple[str, ...] = ()
    end_panos: tuple[str, ...] = ()
    game_idx: Id | None = None

    def __post_init__(self) -> None:
        if self.planner_path and not (self.end_panos and self.planner_path[0] == self.start_pano.pano):
            raise ValueError("Object needs `end_panos`, and a `planner_path` that begins at its `start_pano`")

    def build_episodes(self, split: str, instruction_counts: Counter[str]) -> Iterator[Episode]:
        path = self.planner_path or (self.start_pano.pano,)
        route = GraphRoute(path=path, heading=self.start_pano.heading, ends=self.end_panos if self.planner_path else ())
        game = self.inst_idx if self.game_idx is None else self.game_idx
        yield self._build_episode(self.inst_idx, game, self._format_instruction(), route, self.target)

    def _format_instruction(self) -> str:
        """Return the target and the dialog, truncated from the start because the last turns say where to go next."""
        header = f"Find the room with the {self.target}."
        lines = []
        remaining_words = MAX_DIALOG_WORDS - len(header.split())
        for turn in reversed(self.dialog_history):
            if remaining_words < 2:
                break
            words = turn.message.split()[1 - remaining_words :]
            lines.append(" ".join(["Question:" if turn.role == "navigator" else "Answer:", *words]))
            remaining_words -= len(words) + 1
        return "\n".join([header, *reversed(lines)])


def parse_items(content: bytes, schema: Any, path: Path) -> list[Any]:
    """Parse a JSON list, or JSON lines, of one schema."""
    if content.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[") or ".jsonl" not in path.suffixes:
        return parse_json(content, list[schema], path)
    lines = enumerate(content.splitlines(), 1)
    return [parse_json(line, schema, f"{path}, line {line_number},") for line_number, line in lines if line.strip()]


def read_graph_split(item_type: type[GraphItem], request: SplitRequest) -> SplitContents:
    """Read a file of `item_type` elements. The episodes get their positions later, from `attach_graph_positions`."""
    content = request.read_file(request.path)
    if request.path.suffix != ".jsonl" and b'"start_position"' in content and content.lstrip().startswith(b"{"):
        raise InputError(f"{request.path} holds episodes on navmeshes. Use a task such as r2r-ce or objectnav.")
    items: list[GraphItem] = parse_items(content, item_type, request.path)
    instruction_counts: Counter[str] = Counter()
    source = request.get_episode_source(request.path)
    episodes = [
        replace(episode, _source=source, _source_index=index)
        for index, item in enumerate(items)
        for episode in item.build_episodes(request.split, instruction_counts)
    ]
    check_unique_keys(episodes, request.path)
    return SplitContents(episodes=episodes, generated=next((item.generated for item in items if item.generated), None))
