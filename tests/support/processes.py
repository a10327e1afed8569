"""For what only a fresh process can show."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

SUPPORT = Path(__file__).parent
TESTS = SUPPORT.parent


def run(*arguments, check=True, **environment):
    """Runs Python with these arguments."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
    )
    assert not check or result.returncode == 0, result.stdout[-6000:] + result.stderr[-6000:]
    return result


def run_python(script, **options):
    return run(
        "-c", f"import sys; sys.path.append({str(SUPPORT)!r})\n{textwrap.dedent(script)}", **options
    )


def run_pytest(*arguments, **environment):
    return run("-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments, **environment)
