"""Locates and reads scene files, and caches the renderer's preprocessed data."""
