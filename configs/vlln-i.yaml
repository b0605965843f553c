# VLLN-I: as VLLN-D, but its searches have no dialog, and it is offered none.
#   wayfare collect --task iign --data VL-LN-Bench --sample 11661 --dialog-budget 0 --out demos/silent
base: vlln-d.yaml
mix:
  - path: demos/r2r
  - path: demos/rxr
  - path: demos/silent
prompt: {dialog: false}
