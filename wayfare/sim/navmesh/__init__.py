"""The `.navmesh` file format, and Detour queries that are bit-exact with Habitat's `PathFinder`."""
