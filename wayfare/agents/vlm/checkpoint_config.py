"""Saves and loads the prompt settings that a checkpoint stores with its weights."""

from dataclasses import asdict, replace
from pathlib import Path

from wayfare.agents.vlm.config import PromptConfig, ResolvedPromptConfig, VlmAgentConfig
from wayfare.checkpoints import Checkpoint
from wayfare.errors import InputError
from wayfare.utils.output_directory import write_json
from wayfare.utils.versioning import read_versioned

PROMPT_CONFIG_FILE = "prompts.json"
TEMPLATE_FILE = "wording.toml"
_VERSION = 1


def save_prompts(directory: Path, config: PromptConfig, template_content: bytes) -> None:
    """Write the settings, and the content of the template file that they name."""
    write_json(directory / PROMPT_CONFIG_FILE, {"version": _VERSION} | asdict(config.resolve_prompt()))
    (directory / TEMPLATE_FILE).write_bytes(template_content)


def apply_checkpoint_prompts(config: VlmAgentConfig, checkpoint: str | Path | None = None) -> VlmAgentConfig:
    """Fill each unset prompt setting from the checkpoint, the model's own directory, or the built-in defaults.

    The checkpoint is also the model, unless that is at an endpoint.
    """
    if checkpoint is not None:
        stored = Checkpoint.find(checkpoint)
        if stored.agent != "vlm":
            raise InputError(f"{stored.folder} is a checkpoint of {stored.agent}, not of vlm. Omit --agent.")
        if config.base_url:
            return _apply_stored_prompts(config, stored.folder)
        if config.model != VlmAgentConfig.model or config.adapter:
            raise InputError("The checkpoint is the model. Omit either --checkpoint, or --vlm.model and --vlm.adapter.")
        config = replace(config, model=str(stored.folder))
    config = config.resolve_checkpoint()
    directory = Path(config.adapter or config.model)
    if not (checkpoint or (directory / PROMPT_CONFIG_FILE).is_file()):
        return replace(config, **asdict(config.resolve_prompt()))
    # Such a model is trained to answer at once, so a truncated reply is its mistake, as in its trainer's validation.
    return replace(_apply_stored_prompts(config, directory), on_truncation=config.on_truncation or "continue")


def _apply_stored_prompts(config: VlmAgentConfig, directory: Path) -> VlmAgentConfig:
    stored = read_versioned(directory / PROMPT_CONFIG_FILE, ResolvedPromptConfig)
    return replace(
        config, template=config.template or directory / TEMPLATE_FILE, **asdict(config.resolve_prompt(stored))
    )
