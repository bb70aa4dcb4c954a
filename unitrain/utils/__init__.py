"""Plumbing that knows nothing of tensors: files, text, processes and pages."""
