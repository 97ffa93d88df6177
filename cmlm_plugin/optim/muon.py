"""Muon for the layers' matrices and AdamW for the rest, as one optimizer."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, List

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.dataclass.utils import eval_str_list
from fairseq.optim import FairseqOptimizer, register_optimizer
from omegaconf import II
from torch import Tensor
from torch.optim.adamw import adamw

from cmlm_plugin.errors import UsageError
from cmlm_plugin.flags import flag, require_at_least, require_fraction
from cmlm_plugin.modules.hardware import has_native_bf16
from cmlm_plugin.modules.linear import LAYER_MATRIX

NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_TERMS = (3.4445, -4.7750, 2.0315)  # Jordan et al. 2024


def orthogonalise(matrices: Tensor) -> Tensor:
    """Move the singular values of [count, rows, columns] matrices to about 1."""
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    if has_native_bf16(x.device):
        x = x.bfloat16()
    tall = x.size(1) > x.size(2)

    def gram_of(x: Tensor) -> Tensor:
        return x.mT @ x if tall else x @ x.mT

    def applied(factor: Tensor, x: Tensor) -> Tensor:
        return x @ factor if tall else factor @ x

    # Each step multiplies x by a polynomial of its Gram matrix, so for an oblong x it is cheaper
    # to collect the factors and to update the Gram matrix alone. That needs fp32.
    if x.dtype == torch.bfloat16 or max(x.shape[1:]) < 2 * min(x.shape[1:]):
        for _ in range(NEWTON_SCHULZ_STEPS):
            x = applied(_polynomial(gram_of(x)), x)
        return x.type_as(matrices)
    gram = gram_of(x)
    factor = product = _polynomial(gram)
    for _ in range(NEWTON_SCHULZ_STEPS - 1):
        gram = factor @ gram @ factor
        factor = _polynomial(gram)
        product = applied(factor, product)
    return applied(product, x)


def _polynomial(gram: Tensor) -> Tensor:
    linear, cubic, quintic = NEWTON_SCHULZ_TERMS
    polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
    polynomial.diagonal(dim1=1, dim2=2).add_(linear)
    return polynomial


class MuonWithAdamW(torch.optim.Optimizer):
    def __init__(self, matrices: list[Tensor], others: list[Tensor], **settings: Any) -> None:
        # "fused" makes torch restore the step counts to the parameters' device.
        super().__init__([{"params": matrices}, {"params": others}], {**settings, "fused": True})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        matrices, others = self.param_groups
        self._step_matrices(matrices)
        self._step_others(others)

    def _step_matrices(self, group: dict[str, Any]) -> None:
        by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                by_shape[weight.shape].append(weight)
        rate = group["lr"] * group["lr_scale"]
        for (rows, columns), weights in by_shape.items():
            for weight in weights:
                if not (state := self.state[weight]):
                    state["momentum"] = torch.zeros_like(weight)
            gradients = [weight.grad for weight in weights]
            momenta = [self.state[weight]["momentum"] for weight in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
            lookaheads = torch.stack(gradients)
            torch._foreach_lerp_(lookaheads.unbind(), momenta, group["momentum"])
            directions = orthogonalise(lookaheads).unbind()
            torch._foreach_mul_(weights, 1 - rate * group["weight_decay"])
            torch._foreach_add_(weights, directions, alpha=-rate * max(1, rows / columns) ** 0.5)

    def _step_others(self, group: dict[str, Any]) -> None:
        weights = [weight for weight in group["params"] if weight.grad is not None]
        for weight in weights:
            if not (state := self.state[weight]):
                state["step"] = weight.new_zeros((), dtype=torch.float32)
                state["exp_avg"] = torch.zeros_like(weight)
                state["exp_avg_sq"] = torch.zeros_like(weight)
        means, squares, steps = (
            [self.state[weight][key] for weight in weights]
            for key in ("exp_avg", "exp_avg_sq", "step")
        )
        adamw(
            weights,
            [weight.grad for weight in weights],
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
        )


@dataclass
class MuonConfig(FairseqDataclass):
    muon_lr_scale: float = flag(2.0, "the matrices' learning rate, as a multiple of --lr")
    muon_momentum: float = flag(0.9, "the matrices' Nesterov momentum")
    adam_betas: Any = flag((0.9, 0.98), "AdamW's betas, for all other parameters")
    adam_eps: float = flag(1e-8, "AdamW's epsilon")
    weight_decay: float = flag(0.01, "decoupled weight decay")
    lr: List[float] = II("optimization.lr")


@register_optimizer("muon", dataclass=MuonConfig)
class Muon(FairseqOptimizer):
    def __init__(self, cfg: MuonConfig, params: Iterable[Tensor]) -> None:
        super().__init__(cfg)
        require_at_least(0, cfg, "muon_lr_scale", "adam_eps", "weight_decay")
        require_fraction(cfg, "muon_momentum")
        matrices: list[Tensor] = []
        others: list[Tensor] = []
        for weight in params:
            is_matrix = getattr(weight, "param_group", None) == LAYER_MATRIX
            (matrices if is_matrix else others).append(weight)
        if not matrices:
            raise UsageError(
                "--optimizer muon found no layer matrices. It needs one of the plugin's "
                "architectures and, with --fp16, --fp16-no-flatten-grads."
            )
        self._optimizer = MuonWithAdamW(matrices, others, **self.optimizer_config)

    # fairseq's versions of these two loop over the weights, with a kernel launch for each.
    def multiply_grads(self, factor: Any) -> None:
        torch._foreach_mul_(self._gradients(), float(factor))

    def clip_grad_norm(self, max_norm: float, aggregate_norm_fn: Any = None) -> Tensor:
        gradients = self._gradients()
        norm = torch.nn.utils.get_total_norm(gradients)
        if aggregate_norm_fn is not None:
            norm = aggregate_norm_fn(norm)
        if max_norm > 0:
            torch._foreach_mul_(gradients, (max_norm / (norm + 1e-6)).clamp(max=1))
        return norm

    def _gradients(self) -> list[Tensor]:
        return [weight.grad for weight in self.params if weight.grad is not None]

    @property
    def optimizer_config(self) -> dict[str, Any]:
        betas = eval_str_list(self.cfg.adam_betas, float)
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise UsageError("--adam-betas takes two numbers below 1, such as '(0.9, 0.98)'.")
        return {
            "lr": self.cfg.lr[0],
            "lr_scale": self.cfg.muon_lr_scale,
            "momentum": self.cfg.muon_momentum,
            "betas": betas,
            "eps": self.cfg.adam_eps,
            "weight_decay": self.cfg.weight_decay,
        }
