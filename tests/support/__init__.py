"""Set-up that the tests share."""

import time
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
TARGET = PROJECT / "target"
PATIENCE = 30


def until(condition, timeout=PATIENCE, pause=lambda: time.sleep(0.05)):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still {result!r} after {timeout} s")
        pause()
    return result
