"""The provenance of a result: settings, library versions, and deviations from the published protocol."""

import contextlib
import dataclasses
import importlib.metadata
import platform
import re
from pathlib import Path
from typing import Any

import wayfare
from wayfare.checkpoints import Checkpoint
from wayfare.envs import BaseEnvironment, EnvConfig
from wayfare.envs.corruption import Corruption, CustomCorruption
from wayfare.envs.observation_registry import CheckedReader
from wayfare.envs.user_functions import fingerprint_function
from wayfare.runs.agent_options import parse_agent_options
from wayfare.runs.config import RolloutConfig
from wayfare.sim.builders import get_habitat_versions
from wayfare.tasks import PRESETS, Dataset, Task
from wayfare.utils.files import convert_json
from wayfare.utils.fingerprints import hash_file
from wayfare.utils.versioning import Payload

_PACKAGES = ("numpy", "numba", "gymnasium", "torch", "numba-cuda")
_SENSOR_DEFAULTS = {"forward": 0, "left": 0, "pitch": 0, "roll": 0, "projection": "pinhole"}
"""Fields that older runs lack. They are stored only if they differ, so that those runs still resume."""


def get_qualified_name(value: object) -> str:
    """Return `module:qualname` for a class, a function, or an instance's class."""
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}:{named.__qualname__}"


def _omit_sensor_defaults(fields: Payload) -> Payload:
    return {
        name: _omit_sensor_defaults(value) if name == "camera" else value
        for name, value in fields.items()
        if name not in _SENSOR_DEFAULTS or value != _SENSOR_DEFAULTS[name]
    }


def serialize_task(task: Task) -> Payload:
    """Convert a task to JSON-compatible data."""
    payload = dataclasses.asdict(dataclasses.replace(task, extra_metrics=()))
    if task.velocity_control is None:
        # Stored fingerprints hash this payload, and older ones lack the key.
        del payload["velocity_control"]
    payload["sensors"] = {sensor.pop("name"): sensor for sensor in map(_omit_sensor_defaults, payload["sensors"])}
    return payload | {"extra_metrics": [get_qualified_name(metric) for metric in task.extra_metrics]}


def deserialize_task(description: object, source: object) -> Task:
    """Invert `serialize_task`, omitting `extra_metrics`. Errors name `source`."""
    payload = convert_json(description, dict[str, Any], source)
    sensors = convert_json(payload.get("sensors"), dict[str, dict[str, Any]], source)
    payload |= {"sensors": [sensor | {"name": name} for name, sensor in sensors.items()], "extra_metrics": ()}
    return convert_json(payload, Task, source)


def get_library_versions() -> dict[str, str]:
    """Return the installed versions of the packages that can affect a result."""
    installed_versions = {
        "wayfare": wayfare.__version__,
        "python": platform.python_version(),
        "platform": platform.platform(),
    }
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            installed_versions[package] = importlib.metadata.version(package)
    return installed_versions


def build_config_identity(config: RolloutConfig) -> Payload:
    """Return the config values that determine the results, apart from the task and the episodes.

    A key that older stored runs lack must be absent or None under the defaults, so that those runs still resume.
    """
    identity = {
        "agent": config.agent if isinstance(config.agent, str | None) else get_qualified_name(config.agent),
        "agent_options": parse_agent_options(config.agent_options),
        "seed": config.seed,
        "split": config.split,
        "backend": config.backend,
        "device": str(config.device).partition(":")[0],
    }
    if config.checkpoint:
        identity["checkpoint"] = Checkpoint.find(config.checkpoint).compute_digest()
    if config.shuffle_instructions:
        identity["shuffle_instructions"] = True
    if config.corruption:
        identity["corruption"] = str(Corruption.from_name(config.corruption))
    return identity


def build_environment_identity(env: BaseEnvironment) -> Payload:
    """Return the noise settings and the user's functions, with their fingerprints. Unused features add no key."""
    identity: Payload = {}
    if noise := env.noise.to_identity():
        identity["noise"] = noise
        if path := env.noise.depth_distortion_file:
            noise["fingerprint"] = {"depth distortion file": hash_file(Path(path).expanduser())}
    if isinstance(env.corruption, CustomCorruption):
        identity["corruption_function"] = {"fingerprint": env.corruption.fingerprint}
    if readers := _list_custom_readers(env):
        hashes = (fingerprint_function(reader.name, reader.function) for reader in readers)
        identity["custom_observations"] = {
            "names": sorted(reader.name for reader in readers),
            "fingerprint": {label: value for fingerprint in hashes for label, value in fingerprint.items()},
        }
    return identity


def _list_custom_readers(env: BaseEnvironment) -> list[CheckedReader]:
    return [term.read for term in env.sensor_suite.terms.values() if isinstance(term.read, CheckedReader)]


def split_identity(identity: Payload) -> tuple[Payload, dict[str, str]]:
    """Separate a run's identity into the settings that must be equal to resume, and the entries under `fingerprint`.

    A server's `base_url` is dropped, since a model may move to another host. The user's `agent_options` stay whole.
    """
    settings = {}
    fingerprint: dict[str, str] = {}
    for key, value in identity.items():
        if key == "fingerprint" and isinstance(value, dict):
            fingerprint |= {label: str(content_hash) for label, content_hash in value.items()}
        elif isinstance(value, dict) and key != "agent_options":
            settings[key], nested = split_identity(value)
            for label, content_hash in nested.items():
                fingerprint[label if label.startswith(key) else f"{key} {label}"] = content_hash
        elif key != "base_url":
            settings[key] = value
    return settings, fingerprint


def list_protocol_deviations(
    config: EnvConfig, env: BaseEnvironment, dataset: Dataset, scenes: dict[str, dict[str, str]]
) -> list[str]:
    """Describe each reason why the scores are not comparable with published scores."""
    task = env.task
    deviations = []
    sizes = task.benchmark.layout.published_sizes.get(config.split)
    if dataset.generated is not None:
        deviations.append("The data is generated. These are not Matterport3D scores.")
    elif sizes and dataset.available not in sizes:
        deviations.append(
            f"This is not the published {config.split}: it has {dataset.available} episodes, not {sizes[0]}."
        )
    if any(episode.role == "follower" for episode in dataset.episodes):
        deviations.append("Follower paths are included. Published scores use guide paths only.")
    if task.name not in PRESETS:
        deviations.append(f"The task {task.name} is not a published one.")
    else:
        published = serialize_task(PRESETS[task.name])
        actual = serialize_task(task)
        changed_fields = [name for name in actual if actual[name] != published.get(name) and name != "extra_metrics"]
        if changed_fields:
            deviations.append(f"The task differs from {task.name} in: {', '.join(changed_fields)}.")
    baked_count = sum(1 for scene in scenes.values() if scene["origin"] == "wayfare")
    if baked_count:
        deviations.append(f"Wayfare baked the navmesh of {baked_count} scenes. Published scores use Habitat's bake.")
    habitat_version = [
        int(part) for part in re.findall(r"\d+", get_habitat_versions(config).get("habitat-sim", ""))[:3]
    ]
    if config.backend == "habitat" and habitat_version >= [0, 3, 4] and not task.body.sliding:
        deviations.append("habitat-sim 0.3.4 changed the step without sliding. Published scores use the earlier one.")
    if env.dialog.oracle:
        deviations.append(
            f"The oracle is Wayfare's ({env.dialog.oracle.name}). Published scores use VL-LN's, with gpt-4o."
        )
    if env.sensor_suite.privileges:
        deviations.append(f"The agent had privileges: {', '.join(env.sensor_suite.privileges)}.")
    if readers := _list_custom_readers(env):
        deviations.append(f"The agent had custom observations: {', '.join(reader.name for reader in readers)}.")
    if noise_sources := env.noise.describe_sources():
        deviations.append(f"Noise was added: {', '.join(noise_sources)}.")
    deviations += dataset.departures + env.check_episodes()
    for reason in dict.fromkeys(dataset.unavailable.values()):
        metric_names = [name.upper() for name, cause in dataset.unavailable.items() if cause == reason]
        deviations.append(f"Unavailable: {', '.join(metric_names)}, since {reason}.")
    return deviations
