# Gives each group a place, so that an experiment or a user's config can override it.
defaults:
  - backend: null
  - device: null
  - model: null
  - data: null
  - optimizer: null
  - schedule: null
  - _self_
  - experiment: null
