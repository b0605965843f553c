# Pretraining by trajectory summarization, on the descriptions of room tours and the routes of five houses.
#   python benchmarks/tours_rendered.py data --out tours --tours 100
base: navillm-small.yaml
env: {limit: 2250}
tours: {path: tours}
mix:
  - {task: r2r}
  - {task: tour_descriptions}
train_action_heads: false
summary_fraction: 1.0
student_forcing_every: 0
steps: 40
validation: {episodes: 0}
evaluate_every: 0
