# VT-GRPO on the speaker of speaker-small.yaml, on a CPU. See docs/speaker.md.
trainer: speaker-grpo
model: {name: runs/speaker-small}
corpora: [{temperature: 0.8}]
# Java's METEOR would dominate the step time of a model this small.
reward: {meteor: 0, exact_match: 0.25}
cache: true
max_new_tokens: 100
steps: 120
batch_size: 6
optimizer: {learning_rate: 2.0e-4, warmup_ratio: 0.05}
evaluate_every: 60
eval_routes: 48
save_every: 60
