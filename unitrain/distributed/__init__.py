"""Several processes on one training: starting them, and what they tell each other."""
