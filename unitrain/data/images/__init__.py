"""Image data: formats, decoding, preprocessing and augmentation."""
