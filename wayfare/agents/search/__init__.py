"""Training-free object search agents: `frontier` and `vlfm`."""
