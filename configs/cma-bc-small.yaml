# Behavior cloning of a small `cma` agent on generated houses, on a CPU. See docs/training.md.
trainer: cma
env:
  task: r2r-ce
  data: data
  split: train
  resolution: [32, 24]
steps: 2400
batch_size: 24
optimizer:
  kind: muon
  learning_rate: 0.003
  schedule: linear
  weight_decay: 0.05
  betas: [0.9, 0.99]
instructions_per_route: 1
mirror: true
stop_radius: 1.0
log_every: 25
evaluate_every: 300
save_every: 300
validation:
  episodes: 200
  max_steps: 150
