"""Code that depends on private APIs of torch and transformers. tests/models/test_patches.py checks each dependency."""
