# The same speaker without trajectory prompts: neither the overlay nor VTMod.
base: speaker-small.yaml
speaker:
  overlay: false
  vtmod: {enabled: false}
