"""Train a transformer to read both texts of a pair at once, on a GPU if there is one."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer

from quorabust.core.arrays import Bools, Ints
from quorabust.core.settings import CrossEncoderSettings
from quorabust.neural.export import TORCH_LOCK, load_body, padded, token_types
from quorabust.neural.pretrained import Download

_BATCH = 32
# Batches are cut from this many rows in order of length, so that little of them is padding.
_SORTED_ROWS = 50 * _BATCH
_WARM_UP = 0.06
_NEW_PARAMETERS_RATE = 1e-3


class PairModel(torch.nn.Module):
    """Tokens that the other text has too are marked, which few examples would not teach."""

    def __init__(self, body: torch.nn.Module, separator: int) -> None:
        super().__init__()
        self.body, self.separator = body, separator
        self.words: torch.nn.Embedding = body.get_input_embeddings()  # type: ignore[operator]
        self.shared = torch.nn.Parameter(torch.zeros(self.words.embedding_dim))

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
        typed = {"token_type_ids": types} if token_types(self.body) > 1 else {}
        side = types if typed else (ids == self.separator).long().cumsum(1).clamp(max=1)
        across = (ids[:, :, None] == ids[:, None, :]) & (side[:, :, None] != side[:, None, :])
        is_shared = (across.float() * mask[:, None, :]).amax(dim=2, keepdim=True)
        tokens = self.words(ids) + is_shared * self.shared
        logits: torch.Tensor = self.body(inputs_embeds=tokens, attention_mask=mask, **typed)[0]
        return logits


def finetune(
    download: Download,
    tokenizer: Tokenizer,
    pairs: Sequence[tuple[str, str]],
    labels: Bools,
    recipe: CrossEncoderSettings,
    seed: int,
) -> torch.nn.Module:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with TORCH_LOCK:
        torch.manual_seed(seed)
        # Left in evaluation mode: dropout is slow, and gains nothing over so few epochs.
        model = PairModel(load_body(download, with_head=True), tokenizer.encode("").ids[-1]).to(
            device
        )
    rng = np.random.default_rng(seed)
    batches = _batches(np.array([len(a) + len(b) for a, b in pairs]), recipe.epochs, rng)
    optimiser, steps = _optimiser(model, recipe.learning_rate), len(batches)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser,
        lambda step: min((step + 1) / _WARM_UP, (steps - step) / (1 - _WARM_UP), steps) / steps,
    )
    half = _has_bfloat16(device)
    for step, batch in enumerate(batches):
        if step % max(steps // 20, 50) == 0:
            where = "the GPU" if device.type == "cuda" else "the CPU"
            logging.getLogger("quorabust").info(f"train: step {step:,} of {steps:,} on {where}")
        # Either order is the same pair, so both are taught.
        texts = [
            pairs[k][::turn] for k, turn in zip(batch, rng.choice([1, -1], len(batch)), strict=True)
        ]
        tensors = padded(tokenizer.encode_batch_fast(texts))
        with torch.autocast(device.type, torch.bfloat16, enabled=half):
            outputs = model(*(tensor.to(device) for tensor in tensors)).float()
        logits = outputs[:, -1] - (outputs[:, 0] if outputs.shape[1] > 1 else 0)
        targets = torch.tensor(labels[batch], dtype=torch.float32, device=device)
        torch.autograd.backward(
            torch.nn.functional.binary_cross_entropy_with_logits(logits, targets)
        )
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return model.cpu()


def _has_bfloat16(device: torch.device) -> bool:
    """Where it is only emulated, it is several times slower than single precision."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _optimiser(model: PairModel, rate: float) -> torch.optim.Optimizer:
    new = [p for name, p in model.named_parameters() if name == "shared" or "classifier" in name]
    old = [p for p in model.parameters() if not any(p is each for each in new)]
    groups: list[dict[str, Any]] = [{"params": old}, {"params": new, "lr": _NEW_PARAMETERS_RATE}]
    return torch.optim.AdamW(groups, rate, weight_decay=0.01, fused=True)


def _batches(sizes: Ints, epochs: float, rng: np.random.Generator) -> list[Ints]:
    batches: list[Ints] = []
    for _ in range(math.ceil(epochs)):
        epoch = []
        for part in np.array_split(rng.permutation(len(sizes)), 1 + len(sizes) // _SORTED_ROWS):
            epoch += np.array_split(
                part[sizes[part].argsort(kind="stable")], math.ceil(len(part) / _BATCH)
            )
        batches += [epoch[k] for k in rng.permutation(len(epoch))]
    return batches[: math.ceil(len(batches) * epochs / math.ceil(epochs))]
