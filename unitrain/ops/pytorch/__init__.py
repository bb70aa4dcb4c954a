"""PyTorch's spellings of unitrain's ops. Each has PyTorch's meaning, or says what to write."""
