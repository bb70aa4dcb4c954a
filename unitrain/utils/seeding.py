"""Randomness as a pure function of a seed and a name, so that no generator has to be saved."""

import hashlib

import numpy as np


def generator(seed: int, *key: str | int) -> np.random.Generator:
    """Return the random stream that belongs to `key`, such as `("shuffle", epoch)`."""
    parts = [part if isinstance(part, str) else int(part) for part in (seed, *key)]
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()
    return np.random.Generator(np.random.PCG64(int.from_bytes(digest, "little")))
