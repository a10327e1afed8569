"""Small stacks, forks and interrupts: what a process does around a copy."""

import pytest
from processes import TESTS, run, run_python


def test_everything_runs_on_a_small_stack():
    run(TESTS / "scripts/small_stack.py", OMP_STACKSIZE="64K", OMP_NUM_THREADS=3)


FORK = """
import faulthandler, os, torch
torch.set_num_threads(2)

def in_a_child(work):
    if (pid := os.fork()) == 0:
        faulthandler.dump_traceback_later(60, exit=True)
        work()
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0
"""


@pytest.mark.parametrize("imports", ["import typedcopy", ""], ids=["before", "after"])
def test_a_child_does_not_wait_for_its_parents_threads(imports):
    run_python(f"""{FORK}
{imports}
small, large = torch.rand(150, 150).double(), torch.rand(900, 900)
large.double()

def work():
    import typedcopy
    with typedcopy.accelerate():
        assert small.clone()[-1, -1] == small[-1, -1]
        assert large.t().contiguous()[-1, 0] == large[0, -1]
    typedcopy.foreach_copy_([torch.empty_like(small) for _ in range(9)], [small] * 9)
    typedcopy.kernels.reduce(typedcopy.kernels.mul(large))
    typedcopy.quantize(large, torch.int8, block=(1, -1))
    assert typedcopy.stats() == (14, 0)

in_a_child(work)
""")


def test_no_threads_start_sooner_than_torchs():
    run_python(f"""{FORK}
import typedcopy
small = torch.ones(128, 256, dtype=torch.cdouble)
with typedcopy.accelerate():
    small.clone()
typedcopy.kernels.reduce(typedcopy.kernels.mul(small))
assert typedcopy.stats() == (3, 0)
in_a_child(lambda: torch.ones(1 << 20).double())
""")


def test_an_interrupt_never_leaves_acceleration_on():
    run_python("""
        import signal, torch, typedcopy

        @typedcopy.accelerate()
        def decorated():
            pass

        def block():
            with typedcopy.accelerate():
                pass

        block()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for attempt in range(600):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-4 + attempt * 1e-7)
                while True:
                    (block, decorated)[attempt % 2]()
            except KeyboardInterrupt:
                assert not torch._C._dispatch_has_kernel_for_dispatch_key("aten::copy_", "CPU")
    """)
