# VLLN-D: all of Qwen2.5-VL-7B learns from routes, and from searches with dialog. See docs/training.md.
#   wayfare collect --task r2r-ce-internnav --data data --out demos/r2r
#   wayfare collect --task rxr-ce-internnav --data data --out demos/rxr
#   wayfare collect --task iign --data VL-LN-Bench --sample 11661 --out demos/dialog
# A directory of VL-LN Bench's traj_data can replace the last collection.
trainer: vlm
env: {task: iign, data: VL-LN-Bench, split: train}
mix:
  - path: demos/r2r
  - path: demos/rxr
  - path: demos/dialog
model: {name: Qwen/Qwen2.5-VL-7B-Instruct}
samples: {stride: 4, stop_repeats: 10, dialog_repeats: 10, max_answers: 6}
# Six epochs of 1.5 million samples. The curve train/epoch shows how far your own mix gets.
steps: 70000
batch_size: 128
micro_batch_size: 2
optimizer: {learning_rate: 2.0e-5, schedule: cosine, warmup_ratio: 0.003}
vision_lr_scale: 0.25
fsdp: true
gradient_checkpointing: true
# VL-LN Bench has only its test houses besides train's, so they are left to `wayfare eval`.
validation: {episodes: 0}
save_every: 5000
keep_latest_k: 5
