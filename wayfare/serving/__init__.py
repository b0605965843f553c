"""Servers for agents and environments. The client is `wayfare.client`."""
