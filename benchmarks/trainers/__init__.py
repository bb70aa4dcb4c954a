"""Whole trainers on photos, loading included: unitrain beside MindCV and PaddleClas."""
