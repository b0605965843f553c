# The same network on RxR-CE's English guide instructions.
base: cma-r2r-bc.yaml
env:
  task: rxr-ce
  languages: [en]
  resolution: [320, 240]
batch_size: 3
inflection_weight: 1.9
cache_gb: 60
