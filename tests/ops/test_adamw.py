"""examples/adamw.py, against torch's AdamW."""

import pytest
import torch
from processes import TESTS, run
from training import example_adamw, final_loss, network

bf16 = torch.bfloat16


def test_in_float32_it_follows_torch():
    ours, theirs = network(), network()
    final_loss(ours, example_adamw(), steps=20)
    final_loss(theirs, torch.optim.AdamW, steps=20)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("backend", [None, "inductor"])
@torch._dynamo.config.patch(error_on_recompile=True)
def test_in_bfloat16_it_reaches_the_loss_of_float32(backend):
    torch._dynamo.reset()
    want = final_loss(network(), torch.optim.AdamW)
    assert final_loss(network().to(bf16), torch.optim.AdamW) > 1.5 * want
    assert final_loss(network().to(bf16), example_adamw(), backend=backend) < 1.1 * want


def test_under_fsdp_on_two_ranks(tmp_path):
    run(TESTS / "scripts/sharded_training.py", tmp_path / "rendezvous", GLOO_SOCKET_IFNAME="lo")
