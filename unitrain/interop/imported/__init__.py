"""PyTorch models on every backend. Nothing here needs PyTorch once a model has been captured."""
