"""Behavior cloning and DAgger for the `cma` agent."""
