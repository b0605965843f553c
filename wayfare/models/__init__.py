"""Models that the oracle, agents and tools share. Each module imports its own heavy libraries."""
