# DAgger from the checkpoint of cma-bc-small.yaml. See docs/training.md.
base: cma-bc-small.yaml
init_checkpoint: runs/cma-bc-small
steps: 1200
optimizer:
  learning_rate: 0.001
dagger:
  rounds: 4
  episodes: 800
  beta: 0.5
  resample_interval: 4
  max_steps: 120
dagger_repeats: 2
