"""Wayfare's `corrade`. habitat-lab 0.3 imports it, and uses it only for rearrangement tasks."""

from _wayfare_support import UnsupportedObject

containers = UnsupportedObject("corrade.containers", "Corrade's containers")
