# A few steps of LoRA on a real model, on a CPU. It learns the reply format, but not navigation. See docs/training.md.
# The demonstrations are those of vlm-small.yaml.
trainer: vlm
env: {task: r2r-ce, data: data, split: train}
mix:
  - path: demos/train
held_out: demos/unseen
held_out_samples: 10
model:
  name: HuggingFaceTB/SmolVLM-256M-Instruct
  lora: {rank: 8, alpha: 16}
  frozen: [tower]
prompt: {history: 0}
samples: {stop_repeats: 1}
steps: 20
batch_size: 2
optimizer: {learning_rate: 1.0e-3, warmup_ratio: 0.1}
validation: {episodes: 0}
log_every: 4
