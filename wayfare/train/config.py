"""The config fields that all trainers share, and range checks for config fields."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

import orjson

from wayfare.errors import InputError
from wayfare.tasks.metrics import RATE_METRICS
from wayfare.utils.renamed_keys import RejectsRenamedKeys
from wayfare.utils.versioning import Payload

MAX_STEPS = 99_999_999
_CONNECTION_SETTINGS = frozenset(
    {"base_url", "key_variable", "key_over_http", "timeout", "retries", "concurrency", "cache"}
)
"""The connection fields of a `ChatConfig`. They do not affect the trained weights."""


def _omit_connection_settings(fields: list[tuple[str, object]]) -> dict[str, object]:
    is_chat_config = _CONNECTION_SETTINGS.issubset(name for name, _ in fields)
    return {name: value for name, value in fields if not (is_chat_config and name in _CONNECTION_SETTINGS)}


def check_minimum(minimum: float, config: object, *names: str, block: str = "") -> None:
    """Raise an InputError unless each named field is None, or finite and >= `minimum`. `block` prefixes the name."""
    for name in names:
        value = getattr(config, name)
        if value is not None and not minimum <= value < math.inf:
            raise InputError(f"{block}{name} must be finite and >= {minimum}, got {value}.")


def check_positive(config: object, *names: str, block: str = "") -> None:
    """Raise an InputError unless each named field is finite and over 0. `block` prefixes the name."""
    for name in names:
        if not 0 < getattr(config, name) < math.inf:
            raise InputError(f"{block}{name} must be finite and > 0, got {getattr(config, name)}.")


def check_fraction(config: object, *names: str, block: str = "") -> None:
    """Raise an InputError unless each named field is in [0, 1]. `block` prefixes the name."""
    for name in names:
        if not 0 <= getattr(config, name) <= 1:
            raise InputError(f"{block}{name} must be in [0, 1], got {getattr(config, name)}.")


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig(RejectsRenamedKeys):
    """The optimizer and its learning-rate schedule."""

    kind: Literal["adamw", "muon"] = "adamw"
    """muon uses Muon for hidden weight matrices, scaled to match AdamW's update RMS, and AdamW for the rest."""
    learning_rate: float = 2.5e-4
    """The peak learning rate."""
    schedule: Literal["constant", "linear", "cosine"] = "cosine"
    """The decay of the learning rate after warm-up. linear and cosine decay to zero."""
    warmup_ratio: float = 0.03
    """The fraction of `steps` used for linear warm-up."""
    weight_decay: float = 0.0
    """Not applied to biases, norm scales and other one-dimensional parameters."""
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    max_grad_norm: float = 1.0
    """The gradient's global L2 norm is clipped to this."""

    def __post_init__(self) -> None:
        check_positive(self, "learning_rate", "epsilon", "max_grad_norm", block="optimizer.")
        fractions = {"warmup_ratio": self.warmup_ratio, "weight_decay": self.weight_decay}
        fractions |= {f"betas[{index}]": beta for index, beta in enumerate(self.betas)}
        for name, value in fractions.items():
            if not 0 <= value < 1:
                raise InputError(f"optimizer.{name} must be in [0, 1), got {value}.")

    def compute_lr_multiplier(self, step: int, steps: int) -> float:
        """Return the learning rate at `step` (from 0) of `steps`, as a fraction of the peak."""
        warmup_steps = int(self.warmup_ratio * steps)
        if step < warmup_steps:
            return (step + 1) / (warmup_steps + 1)
        decay_fraction = (step - warmup_steps) / (steps - warmup_steps)
        return {"constant": 1.0, "linear": 1 - decay_fraction, "cosine": (1 + math.cos(math.pi * decay_fraction)) / 2}[
            self.schedule
        ]


@dataclass(frozen=True, kw_only=True)
class WandbConfig:
    """Logging to Weights & Biases, which needs the extra `wandb`. The key is read from WANDB_API_KEY."""

    project: str | None = None
    """The W&B project. Setting it enables logging."""
    entity: str | None = None
    """The user or team. The default is the key's."""
    name: str | None = None
    """The run's name. The default is the name of `out`."""
    offline: bool = False
    """Write the run under `out` for `wandb sync`, and contact no host."""


def get_default_best_mode(metric: str) -> Literal["max", "min"] | None:
    """Return whether a standard validation metric is best at its maximum or its minimum, or None for another metric."""
    if metric in ("ne", "steps", "path_length") or metric.endswith("loss"):
        return "min"
    return "max" if metric in RATE_METRICS or metric in ("gp", "cider", "reward") else None


@dataclass(frozen=True, kw_only=True)
class TrainConfig(RejectsRenamedKeys):
    """Train from a recipe. Repeating an interrupted command resumes it."""

    FREE: ClassVar[tuple[str, ...]] = (
        *("out", "micro_batch_size", "device", "fsdp", "gradient_checkpointing"),
        *("log_every", "evaluate_every", "save_every", "keep_latest_k", "stop_at", "quiet"),
        *("overwrite", "allow_changes", "best_metric", "best_mode", "wandb"),
    )
    """The fields that may change when a run resumes."""

    trainer: str = ""
    """A built-in trainer's name, or module:Class."""
    out: Path = Path("runs/train")
    """The training directory. The default is runs/NAME for the recipe NAME.yaml."""
    seed: int = 0
    steps: int = 1000
    """The number of optimizer steps."""
    batch_size: int = 32
    """Samples per optimizer step, summed over all processes."""
    micro_batch_size: int | None = None
    """The maximum number of samples per forward pass. Gradients accumulate, so this affects only memory use."""
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    precision: Literal["bfloat16", "float32"] | None = None
    """The autocast dtype. Trained weights stay float32. The default is bfloat16 if the device has instructions for it,
    and otherwise float32. A resumed run keeps its own."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The device for training and rendering. For several GPUs, start one process per GPU with torchrun."""
    fsdp: bool = False
    """Shard parameters, gradients and optimizer state across processes."""
    gradient_checkpointing: bool = False
    """Recompute transformer activations in the backward pass, to save memory."""
    log_every: int = 10
    """Steps between entries in history.jsonl and TensorBoard."""
    evaluate_every: int = 0
    """Steps between validations. Validation always runs after the last step."""
    save_every: int = 500
    """Steps between checkpoints. The last step, Ctrl-C and SIGTERM also save one."""
    keep_latest_k: int = 2
    """The number of latest checkpoints to keep."""
    best_metric: str | None = None
    """The validation metric that selects checkpoints/best. With `evaluate_every`, the default is the first of gp, spl,
    cider, held_out_loss and loss that validation reports."""
    best_mode: Literal["max", "min"] | None = None
    """Whether the best `best_metric` is the highest or the lowest. Standard metrics do not need it."""
    wandb: WandbConfig = field(default_factory=WandbConfig)
    stop_at: int | None = None
    """Save a checkpoint and stop after this step. The run can be resumed."""
    quiet: bool = False
    """Disable progress output."""
    overwrite: bool = False
    """Delete the checkpoints, curves and DAgger rounds in `out`, and start again."""
    allow_changes: bool = False
    """Resume although code, model files or scenes have changed, as after fixing a crash. The result then counts the
    steps of each version."""

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "micro_batch_size", "log_every", "save_every", "keep_latest_k", "stop_at"):
            value = getattr(self, name)
            if value is not None and not 1 <= value <= MAX_STEPS:
                raise InputError(f"{name} must be in [1, {MAX_STEPS:,}], got {value}.")
        check_minimum(0, self, "evaluate_every", "seed")
        if self.best_metric and not (self.best_mode or get_default_best_mode(self.best_metric)):
            raise InputError(
                f"best_metric {self.best_metric!r} is not a standard metric such as spl, sr or ne. "
                "Correct it, or set best_mode to max or min."
            )

    def get_identity(self) -> Payload:
        """Return the fields that determine the trained weights, as JSON values."""
        # orjson would omit the fields that a recipe left at their defaults, which msgspec does not store.
        payload = orjson.loads(orjson.dumps(asdict(self, dict_factory=_omit_connection_settings), str))
        return {name: value for name, value in payload.items() if name not in self.FREE}
