"""Logs training metrics to Weights & Biases."""

import os
import uuid
from collections.abc import Mapping, Sequence
from typing import Literal, Self

from wayfare.errors import InputError, WayfareError
from wayfare.plugins import require_extra
from wayfare.train.config import TrainConfig
from wayfare.utils.files import write_atomically

WANDB_RUN_ID_FILE = "wandb/run_id"


class WandbLogger:
    """One W&B run for a training directory, which continues when the training resumes.

    Args:
        config: The training config, with `wandb.project` set.
        history: The rows so far. They are logged if the directory has no W&B run yet.

    Raises:
        InputError: If wandb is not installed, or the run is online and `WANDB_API_KEY` is not set.
        WayfareError: If W&B rejects the run, or cannot be reached.
    """

    def __init__(self, config: TrainConfig, history: Sequence[Mapping[str, float]]) -> None:
        is_offline = config.wandb.offline or os.environ.get("WANDB_MODE", "online") not in ("online", "run", "shared")
        # Without this check, wandb would prompt for a key and store it in ~/.netrc.
        if not (is_offline or os.environ.get("WANDB_API_KEY")):
            raise InputError("wandb.project is set, but WANDB_API_KEY is not. Export it, or pass --wandb.offline.")
        os.environ["WANDB_ERROR_REPORTING"] = "false"  # This telemetry has no field in wandb.Settings.
        with require_extra("wandb"):
            import wandb

        id_path = config.out / WANDB_RUN_ID_FILE
        is_resumed = id_path.is_file()
        run_id = id_path.read_text().strip() if is_resumed else uuid.uuid4().hex
        mode: Literal["online", "offline"] = "offline" if is_offline else "online"
        # Only settings and curves are sent. The system monitor would also query a cloud metadata address.
        settings = wandb.Settings(
            console="off",
            disable_git=True,
            save_code=False,
            silent=config.quiet,
            x_disable_machine_info=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )
        try:
            self._run = wandb.init(
                project=config.wandb.project,
                entity=config.wandb.entity,
                name=config.wandb.name or config.out.resolve().name,
                id=run_id,
                resume=None if is_offline else "allow",
                mode=mode,
                dir=config.out,
                config=config.get_identity(),
                reinit="create_new",
                settings=settings,
            )
        except wandb.Error as error:
            raise WayfareError(
                f"The W&B run could not start: {error} Check the `wandb` settings, or pass --wandb.offline."
            ) from None
        # W&B drops a row whose own step decreases, which happens when training resumes after a crash.
        self._run.define_metric("*", step_metric="step")
        if not is_resumed:
            for row in history:
                self.log_row(row)
            write_atomically(id_path, run_id.encode())

    def log_row(self, row: Mapping[str, float]) -> None:
        """Log values by name. `row["step"]` is the optimizer step."""
        self._run.log(dict(row))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._run.finish(exit_code=1 if error_type else 0)
