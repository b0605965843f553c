"""Placeholders for features that Wayfare's engine lacks: they can be imported, and raise an error when used."""

from __future__ import annotations

import importlib.machinery
import sys
import types
from typing import NoReturn


class UnsupportedFeatureError(NotImplementedError):
    """The program used a part of habitat-sim that Wayfare's engine lacks."""


def raise_unsupported(name: str, feature: str) -> NoReturn:
    """Raise the error for a use of `name`, which belongs to `feature`."""
    raise UnsupportedFeatureError(
        f"{name} needs {feature}, which Wayfare's engine lacks. Use habitat-sim itself, without `wayfare exec`."
    )


class UnsupportedObject:
    """An object whose public attributes and calls raise UnsupportedFeatureError."""

    def __init__(self, name: str, feature: str) -> None:
        self._name = name
        self._feature = feature

    def __getattr__(self, attribute: str) -> NoReturn:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        raise_unsupported(f"{self._name}.{attribute}", self._feature)

    def __setattr__(self, attribute: str, value: object) -> None:
        if not attribute.startswith("_"):
            raise_unsupported(f"{self._name}.{attribute}", self._feature)
        super().__setattr__(attribute, value)

    def __call__(self, *arguments: object, **options: object) -> NoReturn:
        raise_unsupported(self._name, self._feature)


def define_unsupported_class(name: str, feature: str) -> type:
    """Return a class that can be subclassed and used in annotations, but not instantiated."""

    class Metaclass(type):
        def __getattr__(cls, attribute: str) -> UnsupportedObject:
            if attribute.startswith("_"):
                raise AttributeError(attribute)
            return UnsupportedObject(f"{name}.{attribute}", feature)

        def __call__(cls, *arguments: object, **options: object) -> NoReturn:
            raise_unsupported(name, feature)

    module, _, class_name = name.rpartition(".")
    return Metaclass(class_name, (), {"__module__": module})


def register_module(name: str, **members: object) -> None:
    """Make `name` importable as a module with `members`. Its parent must already be in `sys.modules`."""
    module = types.ModuleType(name)
    module.__spec__ = importlib.machinery.ModuleSpec(name, None)
    vars(module).update(members)
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    setattr(sys.modules[parent], child, module)
