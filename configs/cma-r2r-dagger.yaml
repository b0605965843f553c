# VLN-CE's DAgger on top of cma-r2r-bc.yaml: 10 rounds of 5,000 episodes, and about 4 epochs after each.
base: cma-r2r-bc.yaml
init_checkpoint: runs/cma-r2r-bc
steps: 250000
dagger:
  rounds: 10
  episodes: 5000
  beta: 0.75
cache_gb: 60
evaluate_every: 12500
