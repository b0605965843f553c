# Depth PointNav on a GPU: 64x64 frames, a ResNet-9, a GRU of 512 and one epoch, for 98 million steps.
trainer: ppo
env: {task: pointnav, data: data, split: train, resolution: [64, 64]}
policy: {widths: [64, 128, 256], blocks: 1, patch: 4, hidden: 512}
steps: 12000
batch_size: 256
minibatches: 4
epochs: 1
rollout_steps: 32
optimizer: {kind: muon, learning_rate: 5.0e-4, warmup_ratio: 0.01}
log_every: 40
evaluate_every: 2000
save_every: 1000
