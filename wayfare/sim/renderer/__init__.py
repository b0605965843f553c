"""The renderer: a rasteriser for CPUs and a ray caster for CUDA, which share their geometry and shading."""
