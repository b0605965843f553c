base: _common.yaml
trainer: vlm-grpo
env: {task: r2r-ce, data: dataset, split: val_unseen, limit: 2, resolution: [32, 32], max_steps: 10, corruption: "brightness:2"}
model: {name: training/vlm, frozen: [tower]}
grpo: {group_size: 4, normalize_advantages: true, least_deviation: 1.0e-6, most_advantage: 1.2, clip: 0.1, kl_coef: 0.3}
reward: {sr: 0.5, spl: 0.25, ndtw: 2}
temperature: 0.8
updates_per_rollout: 2
max_replies_per_episode: 2
vision_lr_scale: 0.5
max_new_tokens: 20
slots: 3
validation: {episodes: 0}
