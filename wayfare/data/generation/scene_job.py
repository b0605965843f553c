"""Generates one scene's files and its episodes for every task and split. This is a worker's unit of work."""

import itertools
from collections.abc import Iterator

import numpy as np

from wayfare.data.generation import output
from wayfare.data.generation.config import GRAPH_TASKS, GenerateConfig
from wayfare.data.generation.episodes.graph_objects import sample_reverie_items, sample_soon_items
from wayfare.data.generation.episodes.graph_routes import GraphEpisodeSampler, sample_cvdn_items, sample_r2r_items
from wayfare.data.generation.episodes.graphs import make_graph
from wayfare.data.generation.episodes.instance_nav import make_instance_nav
from wayfare.data.generation.episodes.objectnav import CATEGORY_TABLES, make_objectnav
from wayfare.data.generation.episodes.pointnav import make_pointnav
from wayfare.data.generation.episodes.routes import make_r2r, make_rxr
from wayfare.data.generation.episodes.shard import EpisodeShard
from wayfare.data.generation.episodes.validation import EpisodeValidator
from wayfare.data.generation.episodes.vocabulary import build_instruction_vocab
from wayfare.data.generation.scene_specs import SceneSpec, derive_seed, write_scene_files
from wayfare.data.generation.scene_summary import write_scene_summary
from wayfare.data.houses import GENERATOR_VERSION
from wayfare.language.scene_facts import SceneFacts
from wayfare.sim import Scene
from wayfare.tasks import PRESETS
from wayfare.utils.gc import pause_gc
from wayfare.utils.versioning import Payload

EPISODES_VERSION = 1
"""Increment this whenever the episodes generated from a seed in the same houses change."""

_EPISODE_GENERATORS = {"r2r-ce": make_r2r, "rxr-ce": make_rxr, "pointnav": make_pointnav, "objectnav": make_objectnav}
_INSTANCE_TASKS = ("iign", "ign")
_GRAPH_SAMPLERS = {
    "r2r": sample_r2r_items,
    "reverie": sample_reverie_items,
    "soon": sample_soon_items,
    "cvdn": sample_cvdn_items,
}
_ROUTE_TASKS = ("r2r-ce", "rxr-ce", "r2r")
_OBJECT_TASKS = ("objectnav", *_INSTANCE_TASKS, "reverie", "soon", "cvdn")

type _Shards = Iterator[tuple[str, str, EpisodeShard]]
"""Yields (task, split, shard)."""


def build_generation_metadata(config: GenerateConfig) -> Payload:
    """Return the `generated` object that every episode file contains."""
    houses = {} if config.scenes else {"house_version": GENERATOR_VERSION}
    return {"generator": "wayfare", "version": EPISODES_VERSION, **houses, "seed": config.seed}


def build_file_header(config: GenerateConfig, task: str) -> Payload:
    """Return the top-level keys of a task's episode files, other than `episodes`."""
    extras = {"r2r-ce": {"instruction_vocab": build_instruction_vocab()}, "objectnav": CATEGORY_TABLES}
    return {"generated": build_generation_metadata(config), **extras.get(task, {})}


@pause_gc()
def generate_scene(spec: SceneSpec, config: GenerateConfig) -> None:
    """Write one scene's files and shards. Its episodes depend only on the seed, scene, task and split."""
    data_directory = config.out
    write_scene_files(spec, config)
    scene = Scene.load(spec.get_mesh_path(data_directory), mesh=False)
    # Object goals require named rooms, which HM3D and Replica annotations lack.
    has_house = scene.files.house.suffix == ".house" and scene.files.house.is_file()
    if spec.source and has_house:
        write_scene_summary(scene.house, spec.get_summary_directory(data_directory))
    facts = SceneFacts.load(spec.get_summary_directory(data_directory)) if has_house else SceneFacts()
    has_semantics = has_house and scene.files.semantic_mesh.is_file()
    tasks: list[str] = [task for task in config.tasks if has_semantics or task not in _OBJECT_TASKS]
    counts = output.SceneCounts(counts=[], notes=_list_limitations(config, has_house, has_semantics))
    graph_tasks: list[str] = [task for task in tasks if task in GRAPH_TASKS]
    shards = _iter_continuous_shards(spec, config, scene, facts, [task for task in tasks if task not in graph_tasks])
    if graph_tasks:
        shards = itertools.chain(shards, _iter_graph_shards(spec, config, scene, facts, graph_tasks))
    for task, split, shard in shards:
        output.store_shard(data_directory, spec.name, task, split, shard, build_file_header(config, task))
        counts["counts"].append((task, split, shard.size, shard.route_count, shard.dropped_count))
        if shard.route_count < config.get_episode_quota(split):
            counts["notes"].append(f"Too small or too bare for all the {task} episodes asked for")
    output.store_scene_counts(data_directory, spec.name, counts)


def _create_rng_and_ids(
    spec: SceneSpec, config: GenerateConfig, generator_task: str, split: str
) -> tuple[np.random.Generator, range]:
    """Return the random generator and the episode ids for a scene, task and split."""
    quota = config.get_episode_quota(split)
    ids = range(spec.index * quota + 1, (spec.index + 1) * quota + 1)
    return np.random.default_rng(derive_seed(config.seed, spec.name, generator_task, split)), ids


def _iter_continuous_shards(
    spec: SceneSpec, config: GenerateConfig, scene: Scene, facts: SceneFacts, tasks: list[str]
) -> _Shards:
    for generator_task in dict.fromkeys("iign" if task in _INSTANCE_TASKS else task for task in tasks):
        validator = EpisodeValidator(
            PRESETS[generator_task], scene, facts, spec.get_mesh_path(config.out), spec.scene_id
        )
        for split in spec.splits:
            rng, ids = _create_rng_and_ids(spec, config, generator_task, split)
            if generator_task in _EPISODE_GENERATORS:
                shards = {generator_task: _EPISODE_GENERATORS[generator_task](validator, rng, ids)}
            else:
                shards = dict(zip(_INSTANCE_TASKS, make_instance_nav(validator, rng, ids), strict=True))
            yield from ((task, split, shard) for task, shard in shards.items() if task in tasks)


def _iter_graph_shards(
    spec: SceneSpec, config: GenerateConfig, scene: Scene, facts: SceneFacts, tasks: list[str]
) -> _Shards:
    graph = make_graph(spec.name, scene.navmesh, np.random.default_rng(derive_seed(spec.name, "graph")))
    output.store_graph(config.out, spec.name, graph)
    sampler = GraphEpisodeSampler(scene, facts, graph)
    if {"reverie", "soon"} & set(tasks):
        output.store_boxes(config.out, spec.name, dict(zip(graph.names, sampler.boxes, strict=True)))
    common = {"scan": spec.name, "scene_id": spec.scene_id, "generated": build_generation_metadata(config)}
    for task, split in itertools.product(tasks, spec.splits):
        rng, ids = _create_rng_and_ids(spec, config, task, split)
        items = []
        for item_id, item in zip(ids, _GRAPH_SAMPLERS[task](sampler, rng, split), strict=False):
            id_fields: Payload = {"inst_idx" if task == "cvdn" else "path_id": item_id}
            if task == "reverie":
                id_fields["id"] = f"{item_id}_{item['objId']}"
            items.append(id_fields | item | common)
        yield task, split, EpisodeShard(episodes=items, route_count=len(items), dropped_count=0)


def _list_limitations(config: GenerateConfig, has_house: bool, has_semantics: bool) -> list[str]:
    """Return notes on the tasks that the scene's missing annotations affect."""
    notes = []
    skipped = [task for task in config.tasks if task in _OBJECT_TASKS]
    if skipped and not has_semantics:
        notes.append(f"Skipped {', '.join(skipped)} for want of X.house and X_semantic.ply beside the mesh")
    if not has_house and set(config.tasks) & set(_ROUTE_TASKS):
        notes.append("Instructions give only turns, stairs and distances, for want of X.house beside the mesh")
    return notes
