"""Runs episodes in worker processes, locally or on a Ray cluster."""
