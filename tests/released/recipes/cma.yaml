base: _common.yaml
trainer: cma
env: {task: r2r-ce, data: dataset, split: val_unseen, limit: 6, resolution: [16, 12], hfov: 80}
extra_splits: [val_unseen]
init_checkpoint: initial/cma
model: {hidden: 32, layers: 1, frame_size: [8, 8], widths: [8], patch: 8, odometry: false}
optimizer: {kind: muon}
dagger: {rounds: 2, start_step: 1, episodes: 2, beta: 0.6, resample_interval: 2, max_steps: 5}
dagger_repeats: 2
instructions_per_route: 2
min_word_count: 4
inflection_weight: 2.5
progress_loss_weight: 0.6
stop_radius: 0.5
mirror: true
validation: {split: val_unseen, episodes: 1, max_steps: 2}
