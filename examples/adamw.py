"""AdamW for bfloat16 parameters, without a float32 copy of them.

The weights and both moments stay in the parameter's dtype. Most steps are too small for bfloat16,
and rounding to nearest would drop them. Rounded at random, they add up to the right value.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

import typedcopy

kernels = typedcopy.load(Path(__file__).with_suffix(".yaml"))


class AdamW(torch.optim.Optimizer):
    """Takes the arguments of torch.optim.AdamW. To compile it, give `lr` as a tensor."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        )

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = torch.enable_grad()(closure)() if closure else None
        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is not None:
                    self._update(p, self.state[p], **group)
        return loss

    @staticmethod
    def _update(p: Tensor, state: dict[str, Tensor], **group: Any) -> None:
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float64, device="cpu")
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(p), torch.zeros_like(p)
        step, lr, (beta1, beta2) = state["step"].add_(1), group["lr"], group["betas"]
        kernels.adamw(
            *(p, p.grad, state["exp_avg"], state["exp_avg_sq"]),
            shrink=1 - lr * group["weight_decay"],
            rate=lr / (1 - beta1**step),
            forget1=1 - beta1,
            forget2=1 - beta2,
            correction=(1 - beta2**step) ** -0.5,
            eps=group["eps"],
            rounding="stochastic",
        )
