"""Geometry encoders and their projectors. Importing `config` does not import torch."""
