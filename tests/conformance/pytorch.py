"""Cases whose source runs on unitrain as it is, and on PyTorch in float64 as the reference."""

import functools
import re

import numpy as np

from tests.conformance.case import Case
from unitrain import nn, ops


class _Functions:
    """`torch` and `torch.nn.functional` under one name, as `ops` has them."""

    def __getattr__(self, name):
        import torch

        return getattr(torch.nn.functional, name, None) or getattr(torch, name)


class _Caller(nn.Module):
    def __init__(self, layer, call):
        self.layer, self.call = layer, call

    def forward(self, *tensors):
        return self.call(self.layer, *tensors)


class LikePyTorch(Case):
    """`source` reads the `operands` that it names, `ops`, and the `layer` that it is given."""

    def __init__(self, source, operands, layer=None, name=None, **options):
        self._names = [key for key in operands if re.search(rf"(?<![\w.]){key}\b(?!=)", source)]
        self._layer = layer
        self._code = compile(source, source, "eval")
        self.source = f"{layer}: {source}" if layer else source
        function = functools.partial(self._evaluate, ops)
        if layer:
            function = _Caller(eval(layer, {"nn": nn}), function).eval()
        else:
            function = functools.partial(function, None)
        options = {"gradients": self._gradients_on_torch, **options}
        draws = (operands[key] for key in self._names)
        super().__init__(name or self.source, function, self._value_on_torch, *draws, **options)

    def __repr__(self):
        return self.source

    def _evaluate(self, functions, layer, *tensors):
        names = {"ops": functions, "layer": layer, "inf": np.inf}
        return eval(self._code, names | dict(zip(self._names, tensors, strict=True)))

    def _on_torch(self, arrays):
        import torch

        tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
        count, layer = len(self._names), None
        torch.set_default_dtype(torch.float64)
        try:
            if self._layer:
                layer = eval(self._layer, {"nn": torch.nn}).eval()
                names = self.function.layer.variables()
                layer.load_state_dict(dict(zip(names, tensors[count:], strict=True)))
                tensors[count:] = map(layer.state_dict(keep_vars=True).get, names)
            return self._evaluate(_Functions(), layer, *tensors[:count]), tensors
        finally:
            torch.set_default_dtype(torch.float32)

    def _value_on_torch(self, *arrays):
        return self._on_torch(arrays)[0].detach().numpy()

    def _gradients_on_torch(self, upstream, *arrays):
        y, tensors = self._on_torch(arrays)
        if y.requires_grad:
            y.backward(y.new_tensor(upstream))
        watched = (tensors[position] for position in self.watched)
        return [np.zeros(x.shape) if x.grad is None else x.grad.numpy() for x in watched]
