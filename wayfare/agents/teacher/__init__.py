"""The `teacher` agent, which uses privileged state to demonstrate object search."""
