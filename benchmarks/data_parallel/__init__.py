"""One process against two, beside each framework's own data parallel."""
