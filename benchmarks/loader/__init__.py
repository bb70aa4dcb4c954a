"""From JPEG files to normalised batches of 224 px, beside mindspore.dataset."""
