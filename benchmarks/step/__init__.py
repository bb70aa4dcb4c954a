"""A training step in unitrain, beside the same step written by hand in each framework."""
