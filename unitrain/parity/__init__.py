"""Showing that two backends agree, or naming the first place where they do not."""
