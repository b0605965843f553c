# RoomTour3D's pretraining of NaviLLM, for 8 GPUs. It has not been run.
# The numbers are those of the authors' released scripts, but for those marked as our estimates.
# Their mix also has ScanQA, which Wayfare lacks, with a weight of 1.
trainer: navillm
env: {task: r2r, data: data, split: train}
model:
  llm: lmsys/vicuna-7b-v1.1  # Convert it to safetensors, and set llm to that directory.
  scene_width: 1024
  scene_layers: 2
  feature_dropout: 0.4
  geometry: both
  geometry_encoder: facebook/VGGT-1B
  geometry_history: 4  # Our estimate, as are the pooling and the projector.
  head: slots
tours: {path: data/RoomTour3D, features: data/RoomTour3D/features.hdf5}
mix:
  - {task: r2r, split: aug, weight: 20}
  - {task: tour_descriptions, weight: 20}
  - {task: reverie, split: aug, weight: 2}
  - {task: r2r}
  - {task: reverie}
  - {task: soon}
  - {task: cvdn}
summary_fraction: 1.0
student_forcing_every: 0
steps: 10000
batch_size: 64
micro_batch_size: 1
optimizer: {learning_rate: 1.0e-4, schedule: constant, warmup_ratio: 0.0, weight_decay: 0.01, max_grad_norm: 40.0}  # The decay is our estimate.
fsdp: true  # Our estimate of what 80 GB GPUs need, as is the next.
gradient_checkpointing: true
validation: {episodes: 500}
evaluate_every: 1000
save_every: 1000
