# VLN-CE's CMA at its size, with teacher forcing and the progress loss: 45 epochs over R2R-CE's 3,603 training routes.
# For a GPU. It has never been run in full. See docs/training.md.
trainer: cma
env:
  task: r2r-ce
  data: data
  split: train
model:
  hidden: 512
  backbone: microsoft/resnet-50
  frame_size: [128, 128]
  widths: [32, 64, 128, 256]
  blocks: 1
  odometry: false
steps: 32400
batch_size: 5
optimizer:
  learning_rate: 0.00025
  schedule: constant
cache_gb: 20
log_every: 100
evaluate_every: 2000
save_every: 2000
