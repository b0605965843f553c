# GRPO from the checkpoint of vlm-small.yaml, on a CPU. See docs/training.md.
trainer: vlm-grpo
env: {task: r2r-ce, data: data, split: train, resolution: [48, 48], max_steps: 100}
model: {name: runs/vlm-small, frozen: [tower]}
grpo: {group_size: 4, normalize_advantages: true, kl_coef: 0.01}
reward: {sr: 0.5, spl: 0.5, ndtw: 1.0}
follower: navmesh
max_replies_per_episode: 16
temperature: 0.5
max_new_tokens: 8
slots: 48
steps: 60
batch_size: 48
optimizer: {learning_rate: 1.5e-4, schedule: linear, betas: [0.9, 0.99]}
validation: {episodes: 0}
log_every: 4
save_every: 12
