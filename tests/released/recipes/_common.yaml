# The recipes of the released training fixtures, with today's keys. Values differ from their defaults on purpose.
seed: 3
steps: 4
batch_size: 4
micro_batch_size: 2
keep_latest_k: 1
precision: float32
device: cpu
log_every: 1
quiet: true
optimizer: {learning_rate: 0.01, schedule: constant, warmup_ratio: 0.3, weight_decay: 0.02, betas: [0.8, 0.95], epsilon: 0.001, max_grad_norm: 0.7}
