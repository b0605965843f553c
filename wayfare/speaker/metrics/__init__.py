"""Metrics for generated instructions."""
