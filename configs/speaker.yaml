# VTInstructor's supervised stage. The paper's took about 9 hours on 8 H200s. This recipe has not been run.
trainer: speaker
model: {name: Qwen/Qwen3-VL-8B-Instruct}
corpora:
  - {task: r2r-ce}
  - {task: rxr-ce, filtered: false}
# The released code asks a chat model. For that, give `by: judge` and `judge: {model: NAME}`.
filter: {by: rules}
# Estimates. The paper has 3 epochs in batches of 96 instructions, and a route here brings about three.
batch_size: 32
steps: 1000
micro_batch_size: 1
optimizer: {learning_rate: 3.0e-5, warmup_ratio: 0.1, weight_decay: 0.01}
vtmod_learning_rate: 5.0e-4
fsdp: true
gradient_checkpointing: true
evaluate_every: 250
save_every: 250
