"""`data=masks`: images with a class for each pixel."""
