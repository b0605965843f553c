"""The network of the `cma` agent. Importing `config` does not import torch."""
