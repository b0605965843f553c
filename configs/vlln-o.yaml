# VLLN-O: as VLLN-I, but its searches are for any object of a category.
#   wayfare collect --task objectnav --data data --sample 23774 --out demos/objectnav
base: vlln-i.yaml
mix:
  - path: demos/r2r
  - path: demos/rxr
  - path: demos/objectnav
