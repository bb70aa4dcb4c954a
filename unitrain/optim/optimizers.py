"""Optimizers. Each is its own config schema, and keeps its state by parameter name."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from unitrain import ops
from unitrain.errors import ConfigError, require
from unitrain.ops import flat
from unitrain.ops.effects import (
    adam_update,
    adam_update_many,
    momentum_update,
    momentum_update_many,
)
from unitrain.ops.interpreter import model_error, shape_error
from unitrain.ops.tensors import Operand, Tensor
from unitrain.ops.tracking import Tracked
from unitrain.ops.variables import Buffer, Parameter

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Optimizer(Tracked, ABC):
    """The base of optimizers. It takes no parameters: the `Trainer`, or `step`, brings them.

    A subclass names the buffers that it keeps for each parameter in `slots`, and writes `update`.
    """

    lr: float
    """The learning rate, which the schedule scales."""
    weight_decay: float = field(default=0.0, kw_only=True)
    """L2 weight decay: this times the weight is added to its gradient."""
    decay_vectors: bool = field(default=True, kw_only=True)
    """Whether weight decay also applies to parameters with one axis: biases and norm weights."""
    lr_scales: dict[str, float] = field(default_factory=dict, kw_only=True)
    """Factors on the learning rate by name pattern, as {fc.*: 10}. The first match counts."""

    slots: ClassVar[tuple[str, ...]] = ()
    """The names of the buffers that `update` gets for each parameter. They start as zeros."""

    def __post_init__(self) -> None:
        if isinstance(self.lr, Iterable):
            raise ConfigError(
                f"An optimizer takes the learning rate first, not a {type(self.lr).__name__}.",
                "Write it as AdamW(lr=1e-3): the Trainer brings the parameters.",
            )
        require(self.lr >= 0, "optimizer.lr", self.lr, "0 or more")
        self._require_valid()
        self._frozen_names: tuple[str, ...] = ()
        self._buffers: dict[Parameter, dict[str, Buffer]] = {}

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: object) -> None:
            # A user's subclass may keep attributes of its own.
            is_ours = type(self).__module__ == __name__
            if is_ours and name[0] != "_" and name not in self.__dataclass_fields__:
                known = ", ".join(each.name for each in fields(self))
                log.warning(f"{type(self).__name__} ignores {name}. Its settings are {known}.")
            super().__setattr__(name, value)

    @abstractmethod
    def update(
        self, parameter: Parameter, gradient: Tensor, lr: Tensor, decay: float, **slots: Buffer
    ) -> None:
        """Assign the parameter and its slots their next values."""

    def step(
        self,
        parameters: Mapping[str, Parameter],
        gradients: Mapping[str, Tensor],
        lr: Operand | None = None,
    ) -> None:
        """Update every parameter, inside a compiled function. `lr` overrides the learning rate."""
        self._require_valid()
        base = ops.tensor(self.lr if lr is None else lr, "float32")
        rates = {scale: base * scale for scale in set(self.lr_scales.values())}
        for name, scale in self._scales(parameters).items():
            parameter, gradient = parameters[name], gradients[name]
            if gradient.spec != parameter.spec:
                raise shape_error(
                    f"the gradient of {name} is {gradient.spec}, not {parameter.spec}.",
                    "Pass the gradients that ops.value_and_grad gave for these parameters.",
                )
            rate, slots = rates.get(scale, base), self._slots(parameter)
            if self.update(parameter, gradient, rate, self._decay(parameter), **slots) is not None:
                raise model_error(
                    f"{type(self).__name__}.update returns a value, which would change nothing.",
                    "Call parameter.assign(value) instead.",
                )

    def groups(self, parameters: Mapping[str, Parameter]) -> dict[str, tuple[float, float]]:
        """Return each parameter's factor on the learning rate, and its weight decay."""
        return {n: (x, self._decay(parameters[n])) for n, x in self._scales(parameters).items()}

    def has_flat_step(self) -> bool:
        """Tell whether `step_flat` may stand for `step`. A subclass's own rule has no flat form."""
        is_ours = type(self).update.__module__ == type(self).step.__module__ == __name__
        return is_ours and self._has_kernel()

    def step_flat(
        self,
        parameters: Mapping[str, Parameter],
        buckets: Mapping[tuple[str, ...], Tensor],
        lr: Tensor,
        apply: Tensor,
    ) -> None:
        """Do as `step` does if `apply` holds, with no branch on that.

        Each bucket has the joined gradients of the named parameters, which are of one group.
        """
        self._require_valid()
        groups, base = self.groups(parameters), ops.where(apply, lr, 0.0)
        for names, gradient in buckets.items():
            scale, decay = groups[names[0]]
            members = [parameters[name] for name in names]
            self._update_many(members, gradient, base if scale == 1 else base * scale, decay, apply)

    def variables(self, parameters: Mapping[str, Parameter]) -> dict[str, Buffer]:
        """Return the state that goes with `parameters`, named as `velocity.fc.weight`."""
        return {
            f"{slot}.{name}": buffer
            for name, parameter in parameters.items()
            for slot, buffer in self._state(parameter).items()
        }

    def allow_patterns_for(self, names: Iterable[str]) -> None:
        """Let `lr_scales` name these parameters too, which are frozen now and may train later."""
        self._frozen_names = tuple(names)

    def _require_valid(self) -> None:
        """This runs again in `step`, since a setting may be changed at any time."""
        require(self.weight_decay >= 0, "optimizer.weight_decay", self.weight_decay, "0 or more")
        lowest = min(self.lr_scales.values(), default=0)
        require(lowest >= 0, "optimizer.lr_scales", self.lr_scales, "factors of 0 or more")

    def _has_kernel(self) -> bool:
        return True

    def _update_many(
        self,
        members: Sequence[Parameter],
        gradient: Tensor,
        lr: Tensor,
        decay: float,
        apply: Tensor,
    ) -> None:
        raise NotImplementedError

    def _decay(self, parameter: Parameter) -> float:
        return float(self.weight_decay) if self.decay_vectors or parameter.ndim > 1 else 0.0

    def _with_slots(self, members: Sequence[Parameter]) -> list[Tensor]:
        return [*members, *(self._slots(p)[slot] for slot in self.slots for p in members)]

    def _state(self, parameter: Parameter) -> dict[str, Buffer]:
        return self._slots(parameter)

    def _slots(self, parameter: Parameter) -> dict[str, Buffer]:
        if parameter not in self._buffers:
            zeros = np.zeros(parameter.shape, np.float32)
            self._buffers[parameter] = {slot: Buffer(zeros) for slot in self.slots}
        return self._buffers[parameter]

    def _scales(self, parameters: Mapping[str, Parameter]) -> dict[str, float]:
        scales = dict.fromkeys(parameters, 1.0)
        for pattern, scale in reversed(self.lr_scales.items()):
            names = [name for name in parameters if fnmatchcase(name, pattern)]
            if not names and not any(fnmatchcase(name, pattern) for name in self._frozen_names):
                raise ConfigError(
                    f"optimizer.lr_scales: {pattern!r} matches no trained parameter.",
                    f"Their names run from {next(iter(parameters))} to {list(parameters)[-1]}.",
                )
            scales |= dict.fromkeys(names, scale)
        return scales


def _decayed(members: Sequence[Parameter], gradient: Tensor, decay: float, apply: Tensor) -> Tensor:
    """A skipped step's gradient is not finite, so a learning rate of zero alone would not do."""
    return ops.where(apply, gradient + decay * flat.join(members) if decay else gradient, 0.0)


@dataclass(eq=False)
class SGD(Optimizer):
    """Plain gradient descent."""

    lr: float = 0.1

    def update(
        self, parameter: Parameter, gradient: Tensor, lr: Tensor, decay: float, **slots: Buffer
    ) -> None:
        parameter.assign(parameter - lr * (gradient + decay * parameter if decay else gradient))

    def _update_many(
        self,
        members: Sequence[Parameter],
        gradient: Tensor,
        lr: Tensor,
        decay: float,
        apply: Tensor,
    ) -> None:
        step = lr * _decayed(members, gradient, decay, apply)
        flat.assign_each(members, flat.join(members) - step)


@dataclass(eq=False)
class Momentum(Optimizer):
    """Gradient descent with a velocity, as `torch.optim.SGD` has it."""

    lr: float = 0.05
    momentum: float = 0.9
    """The share of the velocity that carries over to the next step."""
    nesterov: bool = False
    """Whether to use Nesterov momentum."""

    slots = ("velocity",)

    def _require_valid(self) -> None:
        super()._require_valid()
        require(0 <= self.momentum < 1, "optimizer.momentum", self.momentum, "0 to below 1")

    def update(
        self, parameter: Parameter, gradient: Tensor, lr: Tensor, decay: float, **slots: Buffer
    ) -> None:
        momentum_update.run(
            *(parameter, slots["velocity"], gradient, lr),
            momentum=float(self.momentum),
            nesterov=bool(self.nesterov),
            weight_decay=decay,
        )

    def _has_kernel(self) -> bool:
        return momentum_update_many.is_available(nesterov=bool(self.nesterov))

    def _update_many(
        self,
        members: Sequence[Parameter],
        gradient: Tensor,
        lr: Tensor,
        decay: float,
        apply: Tensor,
    ) -> None:
        momentum_update_many.run(
            *(_decayed(members, gradient, decay, apply), lr, apply, *self._with_slots(members)),
            momentum=float(self.momentum),
            nesterov=bool(self.nesterov),
        )


@dataclass(eq=False)
class Nesterov(Momentum):
    """`Momentum` in Nesterov's form."""

    nesterov: bool = True


@dataclass(eq=False)
class Adam(Optimizer):
    """Adam with bias correction (Kingma and Ba 2015)."""

    lr: float = 0.001
    betas: tuple[float, float] = (0.9, 0.999)
    """The decay of the moving averages of the gradient and of its square."""
    eps: float = 1e-8
    """Added to the denominator, the root of the mean squared gradient."""

    slots = ("mean", "square")

    def _require_valid(self) -> None:
        super()._require_valid()
        valid = len(self.betas) == 2 and all(0 <= beta < 1 for beta in self.betas)
        require(valid, "optimizer.betas", self.betas, "two numbers from 0 to below 1")
        require(self.eps > 0, "optimizer.eps", self.eps, "more than 0")

    def __post_init__(self) -> None:
        super().__post_init__()
        # Each beta to the power of the number of steps that the parameter has taken.
        self._powers: dict[Parameter, dict[str, Buffer]] = {}

    def _state(self, parameter: Parameter) -> dict[str, Buffer]:
        return self._slots(parameter) | self._powers_of(parameter)

    def _powers_of(self, parameter: Parameter) -> dict[str, Buffer]:
        if parameter not in self._powers:
            self._powers[parameter] = {"beta1_power": Buffer(1.0), "beta2_power": Buffer(1.0)}
        return self._powers[parameter]

    def update(
        self, parameter: Parameter, gradient: Tensor, lr: Tensor, decay: float, **slots: Buffer
    ) -> None:
        self._adam(parameter, gradient + decay * parameter if decay else gradient, lr, 0.0, **slots)

    def _adam(
        self, parameter: Parameter, gradient: Tensor, lr: Tensor, decay: float, **slots: Buffer
    ) -> None:
        powers = self._powers_of(parameter).values()
        for power, beta in zip(powers, self.betas, strict=True):
            power.assign(power * beta)
        adam_update.run(
            *(parameter, slots["mean"], slots["square"], gradient, lr, *powers),
            **self._settings(decay),
        )

    def _settings(self, decay: float) -> dict[str, float]:
        beta1, beta2 = map(float, self.betas)
        return {"beta1": beta1, "beta2": beta2, "eps": float(self.eps), "weight_decay": decay}

    def _has_kernel(self) -> bool:
        return adam_update_many.is_available(**self._settings(0.0))

    def _update_many(
        self,
        members: Sequence[Parameter],
        gradient: Tensor,
        lr: Tensor,
        decay: float,
        apply: Tensor,
    ) -> None:
        self._adam_many(members, _decayed(members, gradient, decay, apply), lr, 0.0, apply)

    def _adam_many(
        self,
        members: Sequence[Parameter],
        gradient: Tensor,
        lr: Tensor,
        decay: float,
        apply: Tensor,
    ) -> None:
        powers = []
        for slot, beta in zip(("beta1_power", "beta2_power"), self.betas, strict=True):
            buffers = [self._powers_of(parameter)[slot] for parameter in members]
            powers.append((before := flat.join(buffers)) * beta)
            flat.assign_each(buffers, ops.where(apply, powers[-1], before))
        state = self._with_slots(members)
        adam_update_many.run(gradient, lr, apply, *powers, *state, **self._settings(decay))


@dataclass(eq=False)
class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter 2019)."""

    weight_decay: float = field(default=0.01, kw_only=True)
    """Decoupled weight decay: each step shrinks the weights by this times the learning rate."""

    def update(
        self, parameter: Parameter, gradient: Tensor, lr: Tensor, decay: float, **slots: Buffer
    ) -> None:
        self._adam(parameter, gradient, lr, decay, **slots)

    def _update_many(
        self,
        members: Sequence[Parameter],
        gradient: Tensor,
        lr: Tensor,
        decay: float,
        apply: Tensor,
    ) -> None:
        self._adam_many(members, ops.where(apply, gradient, 0.0), lr, decay, apply)
