base: _common.yaml
trainer: ppo
env: {task: pointnav, data: dataset, split: val_unseen, scenes: [scan_small], limit: 3, resolution: [16, 12], hfov: 80, sliding: true, max_steps: 7}
policy: {sensors: [rgb, depth], widths: [8], blocks: 0, patch: 2, hidden: 4}
reward: {progress: 1.5, success: 2.0, step: -0.02, collision: -0.1}
init_checkpoint: initial/ppo
steps: 12
batch_size: 2
micro_batch_size: 1
rollout_steps: 5
minibatches: 3
epochs: 2
gamma: 0.9
gae_lambda: 0.8
clip_param: 0.05
value_weight: 0.4
entropy_coef: 0.03
scenes_at_once: 2
scene_rollouts: 1
validation: {split: val_unseen, episodes: 1, max_steps: 3}
