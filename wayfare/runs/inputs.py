"""What a run's fingerprint covers, and how the result reports episodes that come from several versions of it."""

import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

import wayfare
from wayfare.agents import BatchAgent
from wayfare.agents.base import SingleAgentAdapter
from wayfare.checkpoints import RESUME_STATE
from wayfare.envs import BaseEnvironment
from wayfare.runs.agent_options import parse_agent_options
from wayfare.runs.config import RolloutConfig, RunConfig
from wayfare.runs.run_directory import read_sources
from wayfare.tasks import Dataset, Task
from wayfare.utils.files import compute_digest
from wayfare.utils.fingerprints import (
    Fingerprint,
    find_named_path,
    fingerprint_files,
    fingerprint_options,
    fingerprint_path,
    fingerprint_source,
    hash_file,
    hash_fingerprint,
)
from wayfare.utils.output_directory import InputVersion, list_changes
from wayfare.utils.versioning import Payload

_WAYFARE_VERSION = "Wayfare's version"
_MAX_CHANGES_LISTED = 10


class RunInputs:
    """The part of the fingerprint that needs no agent or scene. Create it before the agent, which may write files.

    A path in `agent_options` that is absent or empty at first, and that then gains content while the agent runs, is
    the agent's output, such as a log. It is not fingerprinted when the run resumes.
    """

    def __init__(self, config: RunConfig, task: Task, dataset: Dataset, instance: object = None) -> None:
        self.fingerprint = {_WAYFARE_VERSION: wayfare.__version__}
        self.fingerprint |= fingerprint_source(config, *task.extra_metrics)
        self.fingerprint |= fingerprint_files(dataset.list_scene_files()) | dataset.file_digests
        stored_sources = read_sources(config.out)
        self.agent_outputs = stored_sources.agent_outputs if stored_sources else []
        self.paths = [*dataset.files, *dataset.scene_paths.values()]
        """What `overwrite` must not delete."""
        self._possible_outputs: list[str] = []
        excluded = [config.out, config.data]
        for label, value in _iter_strings("agent option", parse_agent_options(config.agent_options)):
            if value not in self.agent_outputs:
                hashes = fingerprint_options(label, value, excluded)
                self.fingerprint |= hashes
                if hashes:
                    self.paths.append(Path(value).expanduser())
                else:
                    self._possible_outputs.append(value)
        if config.checkpoint:
            self.fingerprint |= fingerprint_path("checkpoint", config.checkpoint, [config.checkpoint / RESUME_STATE])
            self.paths.append(config.checkpoint)
        # A worker gets a class of the main script by value, and so cannot find its file.
        if inspect.isclass(config.agent):
            self.fingerprint |= fingerprint_source(config.agent)
        if instance is not None:
            self.fingerprint |= _fingerprint_instance(instance, excluded)

    def detect_agent_outputs(self) -> bool:
        """Add to `agent_outputs` the paths that have gained content, and return whether there were any."""
        created = [value for value in self._possible_outputs if _has_content(value)]
        self.agent_outputs += created
        self._possible_outputs = [value for value in self._possible_outputs if value not in created]
        return bool(created)


def _iter_strings(label: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield label, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_strings(f"{label} {key}", item)


def _has_content(value: str) -> bool:
    path = find_named_path(value)
    return path is not None and (path.is_file() or any(path.glob("[!.]*")))


def _fingerprint_instance(agent: object, excluded: Sequence[Path]) -> Fingerprint:
    """Hash an agent's class, its attributes that are named after constructor parameters, and its torch parameters.

    Other attributes are taken for the state of an episode, which changes as the agent runs.
    """
    fingerprint = fingerprint_source(agent)
    parameter_names = inspect.signature(type(agent).__init__).parameters
    torch_module = sys.modules.get("torch")
    for name, value in {"self": agent, **getattr(agent, "__dict__", {})}.items():
        label = f"agent attribute {name}"
        if torch_module and isinstance(value, torch_module.nn.Module):
            tensors = (tensor.detach().reshape(-1).cpu() for tensor in value.parameters() if not tensor.is_meta)
            hashes = (compute_digest(tensor.view(torch_module.uint8).numpy().data).encode() for tensor in tensors)
            fingerprint[label] = compute_digest(*hashes)
        elif name.lstrip("_") in parameter_names:
            if isinstance(value, np.ndarray):
                fingerprint[label] = compute_digest(value.tobytes())
            elif isinstance(value, str | Path) and (hashes_by_label := fingerprint_options(label, value, excluded)):
                fingerprint |= hashes_by_label
            elif isinstance(value, str | int | float | None):
                fingerprint[label] = compute_digest(ascii(value).encode())
    return fingerprint


def fingerprint_agent_source(agent: BatchAgent) -> Fingerprint:
    """Hash the user's code that an agent runs. Its constructor may have put more modules on `sys.path`."""
    current = fingerprint_source(agent.agent_class if isinstance(agent, SingleAgentAdapter) else agent)
    return {**current, **agent.source_fingerprint}


def fingerprint_agent(config: RolloutConfig, agent: BatchAgent) -> Fingerprint:
    """Hash what a served agent depends on: Wayfare's version, its source, and the files that its options name."""
    options = fingerprint_options("option", parse_agent_options(config.agent_options))
    fingerprint = {_WAYFARE_VERSION: wayfare.__version__} | fingerprint_agent_source(agent) | options
    return {f"served agent: {label}": content_hash for label, content_hash in fingerprint.items()}


def fingerprint_scene(env: BaseEnvironment, name: str, stores_meshes: bool) -> Fingerprint:
    """Hash the files of one scene that the agent or the oracle can observe. Navmeshes are in the run's identity."""
    terms = env.sensor_suite.terms
    outputs = {sensor.output for sensor in env.sensor_suite.cameras}
    renders_panoramas = "panorama" in terms and "features" not in env.get_scene_identity(name)
    sees_annotations = stores_meshes or "semantic" in outputs or "instances" in terms
    scene = env.scene_cache.get_scene(env.scene_paths[name])
    files = scene.files
    fingerprint = {}
    if (outputs or renders_panoramas or sees_annotations or env.dialog.oracle) and files.mesh.is_file():
        fingerprint[f"mesh {name}"] = scene.digest
    if sees_annotations and files.house.is_file():
        fingerprint[f"annotations of {name}"] = hash_file(files.house)
    if ("semantic" in outputs or "instances" in terms) and files.semantic_mesh.is_file():
        fingerprint[f"semantic mesh of {name}"] = hash_file(files.semantic_mesh)
    return fingerprint


def fingerprint_features(dataset: Dataset, scene_identity: Mapping[str, str]) -> Fingerprint:
    """Hash all of the feature files that `scene_identity` says are in use."""
    fingerprint: Fingerprint = {}
    if dataset.graphs and "features" in scene_identity:
        fingerprint |= fingerprint_path("view features", dataset.graphs.features[0])
    if dataset.graphs and "objects" in scene_identity:
        fingerprint |= fingerprint_path("object features", dataset.graphs.object_features[0])
    return fingerprint


def summarize_versions(versions: Sequence[InputVersion], episode_count: int) -> list[Payload]:
    """Return the `input_versions` of a result: for each version, its episodes and what changed since the last."""
    rows = []
    previous: dict[str, str] | None = None
    for version, end in zip(versions, [*(later.start for later in versions[1:]), episode_count], strict=True):
        fingerprint = version.fingerprint
        changes = list_changes(previous, fingerprint) if previous and fingerprint else []
        rows.append(
            {
                "episodes": end - version.start,
                "fingerprint": hash_fingerprint(fingerprint) if fingerprint else None,
                "wayfare": fingerprint.get(_WAYFARE_VERSION) if fingerprint else None,
                "changes": changes[:_MAX_CHANGES_LISTED],
            }
        )
        previous = fingerprint
    return rows


def list_version_departures(rows: Sequence[Payload]) -> list[str]:
    """Describe the rows of `summarize_versions`, unless all episodes come from the current inputs."""
    departures = []
    if rows[0]["fingerprint"] is None:
        departures.append(
            f"{rows[0]['episodes']} episodes were stored without a fingerprint, so the code and files behind them "
            "could not be checked."
        )
    known_rows = [row for row in rows if row["fingerprint"]]
    if len(known_rows) > 1:
        later = (f"{row['episodes']} after {', '.join(row['changes'])}" for row in known_rows[1:])
        departures.append(
            f"The inputs changed during this run: {known_rows[0]['episodes']} episodes ran with the first version; "
            f"{'; '.join(later)}."
        )
    return departures
