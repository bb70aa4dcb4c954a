"""Making a failing program as small as it can be while it still fails."""

import dataclasses

from tests.programs.oracle import expected_results
from tests.programs.program import Compute, Gradient, Update, When, used_by, walk


def shrink(program, fault, fault_of):
    """Return the smallest program found, and its fault. `fault_of` takes a program and its results.

    A result whose statement is removed becomes an input of the same shape, so the rest stays valid.
    """
    place, shrunk = 0, False
    while True:
        candidates = list(_smaller_programs(program))
        if place >= len(candidates):
            if not shrunk:
                return program, fault
            place, shrunk = 0, False
            continue
        candidate = candidates[place]
        expected = expected_results(candidate)
        found = expected and fault_of(candidate, expected)
        # A wrong number must not turn into an unrelated error on the way.
        if found and found.startswith("raises") == fault.startswith("raises"):
            program, fault, shrunk = candidate, found, True
        else:
            place += 1


def _smaller_programs(program):
    for body in _smaller_bodies(program.body):
        if any(isinstance(statement, Compute) for statement in walk(body)):
            yield program.with_body(body)
    if program.kept:
        yield dataclasses.replace(program, kept=())


def _smaller_bodies(body):
    for place in reversed(range(len(body))):
        for replacement in _replacements(body[place]):
            yield (*body[:place], *replacement, *body[place + 1 :])


def _replacements(statement):
    yield ()
    if isinstance(statement, Update) and len(statement.gradients) > 1:
        yield from ((Update(fewer),) for fewer in _without_one(statement.gradients))
    if not isinstance(statement, When | Gradient):
        return
    yield statement.body
    for body in _smaller_bodies(statement.body):
        if body and isinstance(statement, When):
            yield (dataclasses.replace(statement, body=body),)
        elif body and isinstance(body[0], Compute):
            yield (_with_smaller_body(statement, body),)
    if isinstance(statement, Gradient) and len(statement.watched) > 1:
        for fewer in _without_one(statement.watched):
            yield (dataclasses.replace(statement, watched=fewer),)


def _with_smaller_body(gradient, body):
    """A removed result is watched in turn, so that gradients still flow through what is left."""
    removed = [s.name for s in gradient.body if isinstance(s, Compute) and s not in body]
    watched = (*gradient.watched, *(name for name in removed if name in used_by(body)))
    return dataclasses.replace(gradient, body=body, watched=watched)


def _without_one(items):
    return [items[:place] + items[place + 1 :] for place in range(len(items))]
