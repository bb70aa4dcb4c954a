"""A GAN that learns to draw points on a ring, with two optimizers: python gan.py [BACKEND]"""

import sys
from collections.abc import Callable

import numpy as np

import unitrain
from unitrain import Array, Tensor, nn, ops, optim

BATCH, NOISE, STEPS = 128, 4, 1000


def ring(rng: np.random.Generator, count: int) -> Array:
    angle, radius = rng.uniform(0, 2 * np.pi, count), rng.normal(2, 0.1, count)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)


def mlp(inputs: int, outputs: int, width: int = 48) -> nn.Module:
    hidden = nn.Linear(inputs, width), nn.LeakyReLU(0.2), nn.Linear(width, width), nn.LeakyReLU(0.2)
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


generator, critic = mlp(NOISE, 2).init(seed=0), mlp(2, 1).init(seed=1)
for_generator, for_critic = optim.Adam(betas=(0.5, 0.99)), optim.Adam(betas=(0.5, 0.99))


def mistaken(points: Tensor, real: bool) -> Tensor:
    logits = critic(points)
    return ops.binary_cross_entropy_with_logits(logits, ops.full(logits.shape, real))


def descend(
    model: nn.Module, optimizer: optim.Optimizer, lr: Tensor, loss_of: Callable[[], Tensor]
) -> Tensor:
    loss, gradients = ops.value_and_grad(loss_of, model.parameters())
    optimizer.step(model.parameters(), gradients, lr)
    return loss


def both_steps(real: Tensor, noise: Tensor, lr: Tensor) -> tuple[Tensor, Tensor]:
    # It is computed outside value_and_grad, and so is a constant in the critic's step.
    fake = generator(noise)
    return (
        descend(critic, for_critic, lr, lambda: mistaken(real, True) + mistaken(fake, False)),
        descend(generator, for_generator, lr, lambda: mistaken(generator(noise), True)),
    )


if __name__ == "__main__":
    backend = unitrain.load_backend(sys.argv[1] if len(sys.argv) > 1 else None)
    step, rng = unitrain.compile(both_steps, backend), np.random.default_rng(0)
    for number in range(STEPS):
        noise = rng.normal(size=(BATCH, NOISE))
        critic_loss, generator_loss = step(ring(rng, BATCH), noise, 2e-3 * (1 - number / STEPS))
        if number % 200 == 0:
            print(f"critic {critic_loss.item():.3f}  generator {generator_loss.item():.3f}")

    points = unitrain.compile(generator, backend)(rng.normal(size=(2000, NOISE))).numpy()
    radii = np.hypot(*points.T)
    print(f"The points' radius is {radii.mean():.2f} ± {radii.std():.2f}; the ring's is 2 ± 0.1.")
