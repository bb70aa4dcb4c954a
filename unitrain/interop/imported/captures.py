"""An imported model's programs: finding the one for a call, or capturing another."""

import contextvars
import logging
from collections.abc import Sequence

from unitrain.errors import ModelError
from unitrain.interop.imported.examples import candidates, made_up
from unitrain.interop.imported.original import ExampleError, Layout, Original
from unitrain.interop.imported.program import Program
from unitrain.interop.imported.sizes import limit_free_sizes, typical
from unitrain.interop.imported.structure import Outline, call_in_words
from unitrain.ops.interpreter import model_error
from unitrain.ops.spec import Array, Spec

log = logging.getLogger(__name__)


class Captures:
    def __init__(
        self, layout: Layout, original: Original | None, programs: Sequence[Program] = ()
    ) -> None:
        self.layout = layout
        self.original = original
        self.programs = list(programs)

    def program_for(self, call: Outline, inputs: Sequence[Spec], evaluating: list[str]) -> Program:
        """Call it inside a compiled function. The inputs may have a stored graph's free sizes."""
        shapes = [x.shape for x in inputs]
        usual = [Spec(shape, x.dtype) for shape, x in zip(typical(shapes), inputs, strict=True)]
        program = self._find(call, usual, evaluating)
        if program is None and self.original is None:
            raise self._not_captured(call, inputs, evaluating)
        if program is None:
            # The check runs tensors of its own, which the running trace must not see.
            program = contextvars.Context().run(self.capture, call, made_up(usual), evaluating)
        limit_free_sizes(shapes, program.takes)
        return program

    def capture(self, call: Outline, examples: Sequence[Array], evaluating: list[str]) -> Program:
        """Return a checked program that takes inputs like `examples`."""
        assert self.original is not None
        if known := self._find(call, list(map(Spec.of, examples)), evaluating):
            return known
        name, mode = self.layout.modules[""], self._mode_in_words(evaluating)
        log.info("Importing %s from PyTorch, %s.", name, mode)
        *resized, given = candidates(examples)
        for inputs in resized:
            try:
                program = self.original.capture(call, inputs, evaluating)
            except ExampleError:
                # The first axis is no batch, or the model needs that very size.
                continue
            if program.takes([x.shape for x in examples]):
                break
        else:
            program = self.original.capture(call, given, evaluating)
        self.programs.append(program)
        return program

    def _find(self, call: Outline, inputs: Sequence[Spec], evaluating: list[str]) -> Program | None:
        dtypes = ["int64" if x.dtype == "int32" else x.dtype for x in inputs]
        fitting = (
            program
            for program in self.programs
            if (program.call, program.evaluating) == (call, evaluating)
            and [x.dtype for x in program.inputs] == dtypes
            and program.takes([x.shape for x in inputs])
        )
        return next(fitting, None)

    def _mode_in_words(self, evaluating: Sequence[str]) -> str:
        is_training = "" not in evaluating
        others = [
            path
            for path in self.layout.modules
            if (path in evaluating) == is_training and path not in self.layout.fixed_modes
        ]
        more = f" and {len(others) - 1} more" if len(others) > 1 else ""
        exception = f" except for {others[0]}{more}" if others else ""
        return f"in {'training' if is_training else 'evaluation'} mode{exception}"

    def _not_captured(
        self, call: Outline, inputs: Sequence[Spec], evaluating: list[str]
    ) -> ModelError:
        asked = f"({call_in_words(call, list(map(str, inputs)))}) {self._mode_in_words(evaluating)}"
        known = (f"  ({p.in_words()}) {self._mode_in_words(p.evaluating)}" for p in self.programs)
        return model_error(
            "\n".join([f"the saved model cannot be called with {asked}. It takes:", *known]),
            "Give it such inputs, within the sizes that the model's own code allows. Or, where "
            "PyTorch is installed, import and save it with the inputs and modes that you need, "
            "and with this run's model.freeze.",
        )
