# Depth PointNav on generated houses, sized for a CPU.
#   wayfare generate --out data --houses 150 --episodes 60 --tasks r2r-ce pointnav --seed 10
trainer: ppo
env: {task: pointnav, data: data, split: train, resolution: [32, 16]}
policy: {widths: [32, 32], blocks: 0, patch: 4, hidden: 128}
steps: 6400
batch_size: 32
minibatches: 4
epochs: 2
rollout_steps: 32
# A high gamma and entropy_coef let the policy recover from dead ends.
gamma: 0.99
gae_lambda: 0.9
entropy_coef: 0.02
optimizer: {kind: muon, learning_rate: 1.0e-3, warmup_ratio: 0.01}
validation: {episodes: 240}
log_every: 80
evaluate_every: 800
save_every: 800
