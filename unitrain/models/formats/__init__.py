"""The files that other libraries keep weights in, and their names for the parameters."""
