"""Infrastructure that is independent of navigation: files, caches, output directories and progress bars."""
