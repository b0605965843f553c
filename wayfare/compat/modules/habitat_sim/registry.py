"""The registry of actions and sensor noise models, which user code extends."""

from __future__ import annotations

import re
from typing import Any


class _Registry:
    """Each `register_` method is a class decorator, with or without arguments."""

    def __init__(self) -> None:
        self._controls: dict[str, Any] = {}
        self._noise_models: dict[str, type] = {}

    def register_move_fn(self, controller: Any = None, *, name: str | None = None, body_action: bool) -> Any:
        """Register a `SceneNodeControl` class, by default under its name in snake case."""
        if controller is None:
            return lambda decorated: self.register_move_fn(decorated, name=name, body_action=body_action)
        default_name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", controller.__name__).lower()
        self._controls[name or default_name] = controller(body_action)
        return controller

    def register_noise_model(self, noise_model: Any = None, *, name: str | None = None) -> Any:
        if noise_model is None:
            return lambda decorated: self.register_noise_model(decorated, name=name)
        self._noise_models[name or noise_model.__name__] = noise_model
        return noise_model

    def get_move_fn(self, name: str) -> Any:
        return self._controls.get(name)

    def get_noise_model(self, name: str) -> Any:
        return self._noise_models.get(name)


registry = _Registry()
