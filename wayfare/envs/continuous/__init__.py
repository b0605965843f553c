"""The continuous environment, in which agents move on navmeshes."""
