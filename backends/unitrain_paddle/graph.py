"""Graph mode: a graph becomes a static program, the only route on which Paddle uses oneDNN."""

import functools
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import paddle

from unitrain.backend import GraphRuntime, Lowerings, Program, Slot
from unitrain.backend.transfers import one_ahead
from unitrain.graph.splitting import Piece, compile_in_pieces, has_large_gradient, is_large, split
from unitrain.ops.interpreter import Call, Handle
from unitrain.ops.ir import Graph, walk
from unitrain.ops.spec import Array
from unitrain_paddle import lean, onednn, onednn_cache, tuned
from unitrain_paddle.builder import Builder, placeholder
from unitrain_paddle.fallback import require_writes_in_place, use_in_main_block
from unitrain_paddle.lowering import kernels
from unitrain_paddle.overlap import start_all_reduces_early
from unitrain_paddle.pieces import PieceRunner
from unitrain_paddle.running import (
    SERIAL,
    MovingRunner,
    Runner,
    fastest_runner,
    flags_set,
    static_mode,
)
from unitrain_paddle.state import ScopeSlot
from unitrain_paddle.transfers import CardTransfers


class Compiler(GraphRuntime):
    def __init__(self, lowerings: Lowerings, place: Any, is_tuned: bool) -> None:
        self._lowerings = lowerings
        self._place = place
        self._on_card = not isinstance(place, paddle.CPUPlace)
        self.runs_ahead = self._on_card
        self.largest_flat_update = math.inf if self._on_card else 0
        self._checked_writes: set[str] = set()
        self._runner = fastest_runner()
        self._tunes_for_cpu = self.folds_norms = is_tuned and not self._on_card
        self.wants_backward_nodes = self._tunes_for_cpu
        self._scope = paddle.static.Scope()
        self._numbers = itertools.count()
        self._arrived: dict[int, Handle] = {}

    def fuses(self, call: Call) -> bool:
        return self._lowerings.fuses(call)

    def allocate(self, array: Array) -> Slot:
        return ScopeSlot(self._scope, self._place, self._fresh_name(), array)

    def read(self, handle: Handle) -> Array:
        return np.array(handle)

    def prefetch(self, batches: Iterable[dict[str, Array]]) -> Iterator[dict[str, Array]]:
        if not self._on_card:
            return super().prefetch(batches)
        return one_ahead(batches, CardTransfers(self._place), self._arrived)

    def compile(self, graph: Graph, state: Mapping[str, Slot]) -> Program:
        if self._tunes_for_cpu and is_large(graph.nodes) and not has_large_gradient(graph.nodes):
            piece = functools.partial(self._compile_whole, is_piece=True)
            return compile_in_pieces(graph, state, self.read, piece, self._compile_template)
        return self._compile_whole(graph, state)

    def _compile_template(self, graph: Graph) -> Program:
        """Before each run, the program's own variables are pointed at the given ones' memory."""
        own = {name: self.allocate(np.zeros(())) for name in graph.state}
        program = self._compile_whole(graph, own, is_piece=True)

        def run(inputs: Mapping[str, Any]) -> Mapping[str, Handle]:
            tensors = [self._scope.find_var(slot.handle).get_tensor() for slot in own.values()]
            for name, tensor in zip(own, tensors, strict=True):
                tensor._share_data_with(self._scope.find_var(inputs[name].handle).get_tensor())
            return program({name: inputs[name] for name in graph.inputs})

        return run

    def _compile_whole(
        self, graph: Graph, state: Mapping[str, Slot], is_piece: bool = False
    ) -> Program:
        if self._on_card:
            require_writes_in_place(self, graph, self._checked_writes)
        # The user may have set the flag, which moves every op to oneDNN.
        flags: dict[str, float] = {"FLAGS_use_onednn": False}
        if any(node.op == "all_reduce" for node in walk(graph.nodes)):
            # The thread pool keeps no order among the all-reduces of a backward pass, and ranks
            # that took them in different orders would sum the wrong tensors.
            flags[SERIAL] = True
        if any(node.op in ("after", "bfloat16_matmul") for node in walk(graph.nodes)):
            # The thread pool would start on all casts and recomputations at once.
            flags[SERIAL] = True
        program = paddle.static.Program()
        feeds = {name: self._fresh_name() for name in graph.inputs}
        slots = {value: state[name] for name, value in graph.state.items()}
        slots |= {value: self.allocate(array) for value, array in graph.constants.items()}
        pieces = (
            split(graph.nodes) if self._tunes_for_cpu and not is_piece else [Piece(graph.nodes)]
        )
        lowerings = Lowerings("Paddle", self._lowerings)
        if is_piece:
            lowerings.table |= lean.views.table
            flags["FLAGS_pir_apply_inplace_pass"] = False
        ends = {}
        with (
            flags_set(flags),
            static_mode(self._place),
            paddle.static.program_guard(program, paddle.static.Program()),
        ):
            values = {v: placeholder(feeds[n], *v.spec) for n, v in graph.inputs.items()}
            for value, slot in slots.items():
                values[value] = placeholder(slot.handle, *value.spec)
                values[value].persistable = True
            with warnings.catch_warnings(), paddle.enable_grad():
                # Paddle's own full_like sets this off, at the start of every gradient.
                warnings.filterwarnings("ignore", "(Tensor|Value) do not have 'place' interface")
                builder = Builder(lowerings, values, splits=self._tunes_for_cpu)
                for piece in pieces[:-1]:
                    builder.build(piece.nodes)
                    marker = paddle.zeros([]).get_defining_op()
                    ends[marker.id()] = [values[value] for value in piece.conditions]
                builder.build(pieces[-1].nodes)
            passed_on = kernels.share_data if is_piece else paddle.assign
            fetches = [passed_on(values[value]) for value in graph.outputs.values()]
            if not ends:
                start_all_reduces_early(program, isinstance(self._place, paddle.CUDAPlace))
            if self._on_card:
                use_in_main_block(values[v] for v in (*graph.inputs.values(), *slots))
            if self._tunes_for_cpu:
                flags = flags | tuned.flags_for(onednn.move_chosen_ops(program))
        runner: Runner | PieceRunner
        evictions = onednn_cache.eviction_points(program)
        if ends or evictions:
            runner = PieceRunner(program, fetches, ends, evictions, self._place, self._scope)
        else:
            runner = (MovingRunner if is_piece else self._runner)(
                program, fetches, self._place, self._scope
            )

        def run(inputs: Mapping[str, Any], _alive: object = slots) -> Mapping[str, Handle]:
            feed = {feeds[name]: self._fed(array) for name, array in inputs.items()}
            with self._runner.flags_set(flags):
                return dict(zip(graph.outputs, runner(feed), strict=True))

        return run

    def _fed(self, array: Array | Handle) -> Any:
        return self._arrived[id(array)].get_tensor() if id(array) in self._arrived else array

    def _fresh_name(self) -> str:
        return f"unitrain_{next(self._numbers)}"
