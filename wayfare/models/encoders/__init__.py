"""Image encoders that are trained from random initialization."""
