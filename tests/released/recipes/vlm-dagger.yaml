base: _common.yaml
trainer: vlm
env: {task: r2r-ce, data: dataset, split: val_unseen, limit: 2, resolution: [32, 32]}
mix:
  - {path: collections/routes, weight: 0.1, data: dataset}
model: {name: training/vlm, lora: {rank: 2, alpha: 4, dropout: 0.1}, base_dtype: float32, frozen: [geometry]}
prompt: {dialog: false}
dagger: {rounds: 2, start_step: 1, episodes: 2, beta: 0.6, max_steps: 4}
dagger_weight: 3
max_new_tokens: 4
validation: {episodes: 0}
