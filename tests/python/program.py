"""Helpers that run the leakgauge executable as a subprocess."""

import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAM = os.environ.get("LEAKGAUGE_PROGRAM", str(ROOT / "build" / "leakgauge"))
CPU_LEVELS = ["scalar", "baseline", "avx2", "avx512"]


def run_program(*arguments, **options):
    command = [PROGRAM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def run_json(*arguments, **options):
    """Run with --json, assert exit status 0 and return the parsed JSON; reject NaN and Infinity."""
    process = run_program(*arguments, "--json", **options)
    assert process.returncode == 0, process.stderr

    def reject_constant(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(process.stdout, parse_constant=reject_constant)


def run_expecting_error(*arguments, status=1, **options):
    """Assert exit status `status` and empty stdout, and return stderr."""
    process = run_program(*arguments, **options)
    assert process.returncode == status, process.stdout + process.stderr
    assert process.stdout == ""
    return process.stderr
