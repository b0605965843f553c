base: _common.yaml
trainer: navillm
env: {task: r2r, data: dataset, split: val_unseen, limit: 2, resolution: [8, 8], max_steps: 4}
model:
  llm_width: 32
  llm_layers: 1
  vocabulary: 300
  views: 12
  scene_encoder: encoder
  scene_size: 8
  scene_width: 32
  scene_layers: 0
  feature_dropout: 0.2
  dropout: 0.05
  geometry_encoder: encoder
  geometry_size: 8
  geometry_history: 2
  head: pointer
  compact_prompt: true
  candidates: 5
  text_tokens: 24
optimizer: {kind: muon}
init_checkpoint: initial/navillm
mix:
  - {task: r2r, weight: 2, split: val_unseen}
  - {task: reverie}
  - {task: tour_descriptions}
tours: {path: tours, clips: reconstructed}
summary_fraction: 0.5
student_forcing_every: 1
student_forcing_after: 3
validation: {split: val_unseen, episodes: 1, max_steps: 2}
