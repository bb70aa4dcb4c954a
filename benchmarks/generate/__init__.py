"""Greedy generation against transformers."""
