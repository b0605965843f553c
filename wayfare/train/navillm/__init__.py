"""Trains the `navillm` agent on viewpoint graphs and room tours."""
