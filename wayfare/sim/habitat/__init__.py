"""The Habitat backend: habitat-sim in worker processes, which may use a different Python interpreter."""
