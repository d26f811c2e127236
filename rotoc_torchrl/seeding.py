"""Independent random streams from one seed."""

import hashlib


def derive_seed(seed: int, *labels: str | int) -> int:
    """A 32-bit seed that depends on `seed` and `labels`, and is the same on every machine."""
    name = "/".join(str(part) for part in (seed, *labels))
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4], "big")
