"""A device's kernels are compared with the CPU's before their first use.

A process checks each library once, so each test starts one, with devices that no other has seen.
"""

import re
import subprocess
import textwrap
import uuid

import pytest
from processes import run_python

PRELUDE = """
import pytest, rigs, torch, warnings
rig = rigs.Emulated()
library, runtime = rig.library, rig.runtime
torch.emulated.get_device_properties = lambda index: {identity!r} + str(index)
x = rig.put(torch.arange(128.0))
"""


@pytest.fixture
def run(emulated):
    identity = uuid.uuid4().hex

    def run(script, driver=""):
        return run_python(PRELUDE.format(identity=identity + driver) + textwrap.dedent(script))

    return run


def test_a_wrong_kernel_leaves_copies_to_torch_and_makes_the_rest_raise(run):
    script = """
        runtime.emulated_spoil(b"Transpose")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            plans = [library.explain(x, x) for _ in range(2)]
        assert not any(plan.native for plan in plans)
        (warning,) = caught
        print(warning.message)
        for call in library.convert, library.kernels.mul, library.formats.mxfp4.quantize:
            with pytest.raises(RuntimeError, match="not available"):
                call(x)
        with pytest.raises(RuntimeError, match="not available"):
            x.cpu()  # torch's own copy is the table, so there is none to fall back on
    """
    for _ in range(2):  # a failure is not remembered as a pass
        assert re.search(
            "copies to torch, as its check of emulated:0 failed: a copy", run(script).stdout
        )


def test_a_wrong_format_or_kernel_raises_each_time(run):
    run("""
        library.copy_(x, x)
        library.kernels.add(x, x)
        runtime.emulated_spoil(b"typedcopy")
        for _ in range(2):
            with pytest.raises(RuntimeError, match="does not run mxfp4.*other values"):
                library.formats.mxfp4.quantize(x)
            with pytest.raises(RuntimeError, match="does not run fma.*other values"):
                library.kernels.fma(x, x, x)
        runtime.emulated_spoil(b"")
        assert rig.get(library.kernels.add(x, x))[5] == 10
    """)


def test_a_pass_is_remembered_for_one_device_and_driver(run):
    script = """
        for index in {indices}:
            y = rig.place(torch.ones(8), index)
            library.convert(y, scale=2)
            print(len(runtime.emulated_launches().splitlines()) > 1)
    """
    assert run(script.format(indices=[0, 0])).stdout.split() == ["True", "False"]
    assert run(script.format(indices=[0, 1])).stdout.split() == ["False", "True"]
    assert run(script.format(indices=[0]), driver="newer").stdout.split() == ["True"]


def test_a_check_waits_for_no_other_stream_and_refuses_a_capture(run):
    run("""
        with rig.setting("is_capturing", 1):
            with pytest.raises(RuntimeError, match="make the same call once before the capture"):
                library.convert(x, scale=2)
        y = library.convert(x, scale=2)
        library.formats.nvfp4.quantize(x)
        assert rig.fetch(y, wait=False)[5] != 10  # the user's stream has not moved
        assert rig.fetch(y)[5] == 10
    """)


def test_every_kernel_is_tried(run):
    lines = run("""
        rig.warm_up()
        print(runtime.emulated_launches().decode())
        print(*{line.split()[-1] for line in open("/proc/self/maps")}, sep="\\n")
    """).stdout.splitlines()
    libraries = [line for line in lines if "-Emulated/" in line]
    symbols = subprocess.check_output(["nm", "--demangle", *libraries], text=True)
    compiled = set(
        re.findall(r"void Backend::launch<(.*?) ?>\(.* const&, [\w:]*Queue\)$", symbols, re.M)
    )
    assert len(libraries) == 3 and len(compiled) > 100, libraries
    untried = {re.sub(r"\w+::| |,\s(true|false)", "", name) for name in compiled - set(lines)}
    # No plan picks these: a copy that keeps its bits moves words, and a uint64 is never narrow.
    unreachable = r"Contiguous<(.*),\1>|MapKernels<IntegerOverflows<unsignedlong>.*Packed<8>"
    # A double is rounded at random only on its way to another type, and is then not packed.
    unreachable += r"|MapKernels<AtRandom<Forward<double>.*Packed<2>"
    assert not [name for name in untried if not re.fullmatch(unreachable, name)]
