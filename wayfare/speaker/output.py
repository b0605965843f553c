"""The files in the output directory of `wayfare speak`."""

from dataclasses import dataclass
from pathlib import Path

from wayfare.errors import InputError
from wayfare.speaker.config import InstructionStyle
from wayfare.utils.files import parse_json
from wayfare.utils.jsonl import iter_complete_lines
from wayfare.utils.versioning import NO_MIGRATIONS, get_current_version, read_versioned

MANIFEST_VERSION = get_current_version(NO_MIGRATIONS)
MANIFEST_FILE = "speech.json"
INSTRUCTIONS_FILE = "instructions.jsonl"


@dataclass(frozen=True, kw_only=True)
class GenerationManifest:
    """The content of `speech.json`: the inputs that determine the instructions. It is compared on resume."""

    version: int = MANIFEST_VERSION
    model: str
    """A checkpoint's hash, or else the model's name."""
    routes: str
    """A hash of the routes' keys and poses."""
    style: InstructionStyle
    rules: str | None
    seed: int
    count: int
    temperature: float
    top_p: float
    max_new_tokens: int


@dataclass
class GeneratedInstructions:
    """One line of `instructions.jsonl`."""

    route: str
    instructions: list[str]
    references: list[str]


def read_generation_manifest(directory: Path) -> GenerationManifest:
    """Read `speech.json`. Raises an InputError if it is missing, invalid or from a newer version."""
    return read_versioned(directory / MANIFEST_FILE, GenerationManifest)


def read_generated_instructions(directory: str | Path) -> list[GeneratedInstructions]:
    """Return the instructions of each completed route. A last line that a crash truncated is ignored."""
    path = Path(directory) / INSTRUCTIONS_FILE
    if not path.is_file():
        raise InputError(f"{directory} has no {INSTRUCTIONS_FILE}. It must be the --out of `wayfare speak`.")
    read_generation_manifest(path.parent)
    return [parse_json(line, GeneratedInstructions, location) for line, location in iter_complete_lines(path)]
