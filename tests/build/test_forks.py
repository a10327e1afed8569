"""One thread forks while another loads. The alarms only turn a hang into a failure."""

import pytest
from processes import run_python
from small_builds import cache as cache
from small_builds import sources as sources

# `meanwhile` stops a thread inside a function, and forks.
PRELUDE = """
import os, signal, threading

def meanwhile(owner, name, work):
    real, inside, forked = getattr(owner, name), threading.Event(), threading.Event()
    def stop(*arguments):
        setattr(owner, name, real)
        inside.set()
        forked.wait()
        return real(*arguments)
    setattr(owner, name, stop)
    thread = threading.Thread(target=work)
    thread.start()
    inside.wait()
    child = os.fork()
    signal.alarm(60)
    forked.set()
    return thread, child
"""


@pytest.mark.parametrize("place", ["_load, '_module'", "project.load, 'load'"])
def test_the_child_can_load(tmp_path, place):
    path = tmp_path / "own.yaml"
    path.write_text("version: 1\ndensities: {Dense: , Sparse: }")
    run_python(
        f"""{PRELUDE}
import torch, typedcopy
from typedcopy import _load
from typedcopy._build import project
typedcopy.get_include()
work = lambda: typedcopy.load({str(path)!r})
thread, child = meanwhile({place}, work)
if not child:
    work()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""
    )


def test_the_child_holds_no_lock_of_the_build(sources):
    run_python(
        f"""{PRELUDE}
from small_builds import *
from typedcopy._build.toolchain import ninja
thread, child = meanwhile(ninja, "run", lambda: small_library({str(sources)!r}))
if not child:
    shared_library({str(sources)!r})
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""
    )
