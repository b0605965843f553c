# A NaviLLM of 0.5 million parameters, from scratch, on R2R in generated houses. Sized for a CPU.
#   wayfare generate --out data --houses 35 --episodes 150 --tasks r2r --seed 10
trainer: navillm
env: {task: r2r, data: data, split: train, resolution: [64, 48]}
model:
  llm_width: 96
  llm_layers: 3
  views: 12
  scene_encoder: microsoft/resnet-18
  scene_size: 64
  scene_width: 64
  scene_layers: 1
  feature_dropout: 0.0
  dropout: 0.0
  geometry: both
  geometry_encoder: facebook/dinov2-small
  geometry_size: 42
  head: pointer
  compact_prompt: true
  candidates: 6
mix:
  - {task: r2r}
summary_fraction: 0.0
student_forcing_every: 2
student_forcing_after: 320
steps: 400
batch_size: 32
optimizer: {kind: muon, learning_rate: 3.0e-3, schedule: linear, weight_decay: 0.05, betas: [0.9, 0.98]}
validation: {episodes: 90}
log_every: 20
evaluate_every: 100
save_every: 100
