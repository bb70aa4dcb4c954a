"""The training step of transformers, beside `transformers` on PyTorch and hand-written code."""
