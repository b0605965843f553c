"""Object detectors and image-text scorers. Importing `config` loads no model library."""
