base: _common.yaml
trainer: vlm
env: {task: iign, data: dataset, split: val_unseen, limit: 2, resolution: [32, 32]}
mix:
  - {path: collections/dialog, weight: 0.3, data: dataset}
  - {path: collections/routes, weight: 2, data: dataset}
model:
  name: scratch
  scratch: {width: 16, layers: 1, heads: 1, vision_width: 4, vision_layers: 1, vision_heads: 1, patch: 4, merge: 4, vocabulary: 300}
  geometry: explicit
prompt: {mode: discrete, template: template.toml, history: 1, frame_size: 32, look_down: 20, max_moves: 3}
samples: {stride: 3, decisions: 2, stop_repeats: 1, stop_within: 0.3, dialog_repeats: 2, max_answers: 2}
optimizer: {learning_rate: 0.03}
steps: 150
vision_lr_scale: 0.5
max_new_tokens: 5
slots: 4
scenes_per_batch: 2
validation: {split: val_unseen, episodes: 1, max_steps: 2}
