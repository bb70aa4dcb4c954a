"""The shipped text models. Their parameters have the names that `transformers` gives them."""
