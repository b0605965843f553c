base: _common.yaml
trainer: speaker
data: dataset
corpora:
  - {split: val_unseen, limit: 6, temperature: 0.9}
  - {task: rxr-ce, split: val_unseen, limit: 1, filtered: false}
filter: {by: rules, least: 1}
model:
  name: scratch
  scratch: {width: 8, layers: 1, heads: 1, vision_width: 4, vision_layers: 1, vision_heads: 1, vocabulary: 300}
speaker:
  view: {width: 16, height: 16, hfov: 80, camera_height: 1.0}
  compression: {max_keyframes: 3, longest_run: 3, small_metres: 0.6, small_degrees: 20, combo_parts: 4}
  overlay: false
  vtmod: {block: 0, channels: [8], width: 4, gate: 0.5}
  prompt_style: brief
vtmod_learning_rate: 0.02
batch_size: 2
max_new_tokens: 3
eval_split: val_unseen
eval_routes: 1
