# VTInstructor's VT-GRPO, after speaker.yaml. The paper's took about 30 hours. This recipe has not been run.
trainer: speaker-grpo
model: {name: runs/speaker}
corpora:
  - {task: r2r-ce, temperature: 0.5}
  - {task: rxr-ce, temperature: 1.0, limit: 5800}
# Estimates: 8 GPUs with 4 routes each, and about one epoch over the routes.
batch_size: 32
steps: 300
micro_batch_size: 1
optimizer: {learning_rate: 1.0e-6, warmup_ratio: 0.05}
fsdp: true
gradient_checkpointing: true
evaluate_every: 100
save_every: 50
