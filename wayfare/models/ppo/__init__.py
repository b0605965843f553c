"""The network of the `ppo` agent."""
