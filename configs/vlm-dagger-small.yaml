# DAgger from the checkpoint of vlm-small.yaml, on a CPU. See docs/training.md.
base: vlm-small.yaml
model: {name: runs/vlm-small}
mix:
  - {path: demos/train, weight: 0.05}
dagger: {rounds: 2, episodes: 300, beta: 0.5, max_steps: 80}
dagger_weight: 2
steps: 120
optimizer: {learning_rate: 5.0e-4}
evaluate_every: 0
