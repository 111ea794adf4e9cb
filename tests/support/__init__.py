"""Set-up that the tests share."""

import subprocess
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


def execute(*command, code=0, timeout=3 * PATIENCE, text=True, **options):
    """Runs a command and keeps its output. It must exit with `code`, unless that is None."""
    result = subprocess.run(command, capture_output=True, text=text, timeout=timeout, **options)
    assert code in (None, result.returncode), (
        f"{command} exited with {result.returncode}\n{result.stdout}\n{result.stderr}"
    )
    return result
