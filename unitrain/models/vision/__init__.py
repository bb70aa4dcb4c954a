"""The shipped image models, one family to a file."""
