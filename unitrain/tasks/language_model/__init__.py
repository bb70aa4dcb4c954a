"""Predicting the next token, of a corpus or of an assistant's answers."""
