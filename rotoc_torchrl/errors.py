"""Errors that the user can act on. The command line prints them without a traceback."""

import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class RotocError(ValueError):
    """Bad input, or a run that cannot go on. The message names the cause."""


def unknown(kind: str, name: str, known: Iterable[str]) -> RotocError:
    """An error for a misspelt name that offers the nearest known one."""
    known = sorted(known)
    nearest = get_close_matches(name.lower(), known, n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(known)}."
    return RotocError(f"unknown {kind} {name!r}. {hint}")


@contextmanager
def plain_errors() -> Iterator[None]:
    """End the process with a message and a status, in place of a traceback."""
    try:
        yield
    except RotocError as error:
        print(f"rotoc: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt as stop:
        sys.exit(128 + getattr(stop, "signal_number", signal.SIGINT))
