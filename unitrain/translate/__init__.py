"""The config files of PaddleClas, MindCV and MindSpore's model zoo, as our own settings."""
