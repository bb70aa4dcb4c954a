"""Settings: typed schemas, and how Hydra's groups and the command line fill them."""
