"""The training step, the loop, evaluation and checkpoints."""
