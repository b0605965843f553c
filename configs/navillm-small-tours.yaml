# Fine-tuning on the routes of five houses, mixed with the action trajectories of room tours.
base: navillm-small-pretrain.yaml
init_checkpoint: runs/navillm-small-pretrain
mix:
  - {task: r2r, weight: 2}
  - {task: tour_actions}
train_action_heads: true
summary_fraction: 0.0
steps: 160
batch_size: 48
