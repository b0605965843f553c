# What began the folder ppo, with --stop-at 2.
trainer: ppo
env: {task: pointnav, split: val_unseen, episode_file: pointnav.json, resolution: [16, 16], max_steps: 7}
policy: {widths: [8], blocks: 0, patch: 8, hidden: 4}
optimizer: {rate: 0.05, epsilon: 1.0e-3}
exam: {episodes: 0}
steps: 4
batch_size: 1
horizon: 5
precision: float32
device: cpu
log_every: 1
quiet: true
