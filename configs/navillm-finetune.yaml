# RoomTour3D-IGR's fine-tuning of NaviLLM, for 8 GPUs. It has not been run.
# The authors' mix also has ScanQA and LLaVA, which Wayfare lacks, with a weight of 5 each.
base: navillm-pretrain.yaml
init_checkpoint: runs/navillm-pretrain
mix:
  - {task: r2r, weight: 20}
  - {task: tour_actions, weight: 10}
  - {task: reverie, weight: 5}
  - {task: soon, weight: 5}
  - {task: cvdn}
student_forcing_every: 2
steps: 5000
optimizer: {learning_rate: 3.0e-5}
