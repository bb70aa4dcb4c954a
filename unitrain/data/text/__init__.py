"""Labelled texts, conversations and corpora, as token ids."""
