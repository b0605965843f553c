"""The `navillm` agent, for the tasks on viewpoint graphs."""
