"""A residual CNN on the Fashion-MNIST sample that ships with unitrain: python cnn.py [BACKEND]"""

import sys

from unitrain import Classification, Tensor, Trainer, data, nn, ops, optim


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        self.conv = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        return ops.relu(x + self.norm(self.conv(x)))


class Net(nn.Module):
    def __init__(self, num_classes: int, width: int = 16) -> None:
        self.stem = nn.Conv2d(1, width, 5, stride=2, padding=2)
        self.body = nn.Sequential(Residual(width), nn.MaxPool2d(2), Residual(width))
        self.head = nn.Linear(width * 7 * 7, num_classes)

    def forward(self, image: Tensor) -> Tensor:
        return self.head(self.body(self.stem(image)).flatten(1))


if __name__ == "__main__":
    backend = sys.argv[1] if len(sys.argv) > 1 else None
    images = data.load_data(data.DataConfig("sample"), seed=0)
    model, task = Net(len(images.classes)), Classification(images.classes, images.preprocessing)
    trainer = Trainer(model, optim.AdamW(lr=3e-3), task=task, backend=backend)
    summary = trainer.fit(images.train, images.val, epochs=2)
    print("Wrote", trainer.export("cnn.onnx"))
