"""Generates a data directory: scenes, and validated episodes for every task."""
