"""A small network learns from a CNN's answers, with no labels: python distillation.py [BACKEND]

The teacher is trained by a Trainer, and the student by a loop around a TrainStep.
"""

import sys

import unitrain
from unitrain import Supervised, Tensor, Trainer, TrainStep, data, nn, ops, optim

TEMPERATURE, STEPS = 2.0, 120


class Imitation:
    """A loss can be any callable. Only the model's parameters are trained, never the loss's."""

    def __init__(self, teacher: nn.Module) -> None:
        self.teacher = teacher.eval()

    def __call__(self, logits: Tensor, image: Tensor) -> Tensor:
        wanted = ops.softmax(self.teacher(image).detach() / TEMPERATURE)
        divergence = ops.kl_div(ops.log_softmax(logits / TEMPERATURE), wanted, "batchmean")
        return divergence * TEMPERATURE**2


if __name__ == "__main__":
    backend = unitrain.load_backend(sys.argv[1] if len(sys.argv) > 1 else None)
    images = data.load_data(data.DataConfig("sample"), seed=0)
    teacher = nn.Sequential(
        *(nn.Conv2d(1, 16, 5, stride=2), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16 * 12 * 12, len(images.classes))),
    )
    Trainer(teacher, optim.Adam(), backend=backend).fit(images.train, images.val, epochs=2)

    model = nn.Sequential(nn.AvgPool2d(2), nn.Flatten(), nn.Linear(14 * 14, len(images.classes)))
    task, optimizer = Supervised(Imitation(teacher), inputs="image", targets="image"), optim.Adam()
    step = TrainStep(model, task, optimizer, backend)
    loader = data.Loader(images.train, batch_size=64, collate=task.collate)
    for number, batch in enumerate(loader.train_batches(0, STEPS)):
        outcome = step(batch, lr=0.02 * (1 - number / STEPS))
        if number % 20 == 0:
            print(f"step {number + 1}  divergence {outcome.loss.item():.4f}")

    val = Trainer(model, optimizer, backend=backend).evaluate(images.val)
    print(f"The student gets {val['top1']:.1%} right.")
