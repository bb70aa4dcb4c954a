"""Datasets as Paddle's users write them. Loader workers import this file."""

import numpy as np
import paddle
from paddle.vision import transforms
from PIL import Image

PIXELS = np.random.default_rng(0).integers(256, size=(16, 8, 8, 3), dtype=np.uint8)


class Pictures(paddle.io.Dataset):
    def __init__(self, transform=None):
        self.transform = transform

    def __len__(self):
        return len(PIXELS)

    def __getitem__(self, index):
        image = Image.fromarray(PIXELS[index])
        return self.transform(image) if self.transform else image, paddle.to_tensor([index % 3])


def augmented():
    steps = transforms.RandomCrop(6), transforms.RandomHorizontalFlip(), transforms.ToTensor()
    return Pictures(transforms.Compose(steps))
