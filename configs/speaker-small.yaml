# A speaker from scratch, with the overlay and VTMod, for generated houses on a CPU. See docs/speaker.md.
trainer: speaker
model:
  name: scratch
  scratch: {width: 128, layers: 3, heads: 2, vision_width: 64, vision_layers: 2, vision_heads: 1, patch: 16, vocabulary: 1024}
speaker:
  view: {width: 32, height: 32}
  compression: {max_keyframes: 16}
  prompt_style: brief
  vtmod: {block: 0, channels: [8, 16, 32], width: 32}
cache: true
steps: 1000
batch_size: 10
optimizer: {kind: muon, learning_rate: 4.0e-3, schedule: linear, warmup_ratio: 0.03, weight_decay: 0.05, betas: [0.9, 0.98]}
vtmod_learning_rate: 4.0e-3
evaluate_every: 250
save_every: 250
eval_routes: 48
