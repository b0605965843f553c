# A Qwen2.5-VL of 1.5 million parameters, from scratch, on a CPU. See docs/training.md.
#   wayfare generate --out data --houses 150 --episodes 60 --tasks r2r-ce pointnav --seed 10
#   wayfare collect --task r2r-ce --data data --split train --out demos/train
#   wayfare collect --task r2r-ce --data data --split val_unseen --sample 300 --out demos/unseen
trainer: vlm
env: {task: r2r-ce, data: data, split: train, resolution: [48, 48]}
mix:
  - path: demos/train
held_out: demos/unseen
model:
  name: scratch
  scratch: {width: 128, layers: 4, heads: 4, vision_width: 32, vision_layers: 2, vision_heads: 1, patch: 8, merge: 4}
  geometry: explicit
prompt: {template: configs/vlm-short.toml, history: 4, frame_size: 32, max_moves: 12}
samples: {stride: 4, decisions: 6, stop_repeats: 1, stop_within: 1.0}
max_new_tokens: 8
scenes_per_batch: 128
cache_gb: 1.5
steps: 2400
batch_size: 24
optimizer: {kind: muon, learning_rate: 0.003, schedule: linear, weight_decay: 0.05, betas: [0.9, 0.99]}
validation: {episodes: 60, max_steps: 120}
held_out_samples: 120
log_every: 25
evaluate_every: 600
save_every: 250
