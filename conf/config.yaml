# The default values live in the schemas, which `unitrain --help` prints.
defaults:
  - groups
  - _self_
