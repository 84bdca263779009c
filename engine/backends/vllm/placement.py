"""Decides which row each new beam lives in, so that as little cache as possible moves."""

import torch
from torch import Tensor


def place(sources: Tensor, widths: Tensor) -> Tensor:
    """The slot of each beam: [S, W], a permutation of 1..W whose first `width` are 1..width.

    sources: [S, W], the slot of each beam's parent, by rank.
    widths:  [S, 1].

    A parent's best child stays in its slot. The other children take slots whose beam has died,
    so no slot is both copied from and copied to.
    """
    searches, width = sources.shape
    ranks = torch.arange(width, device=sources.device).expand(searches, width)
    homes = sources * ((sources <= widths) & (ranks < widths))  # 0 where staying is impossible
    heirs = sources.new_full((searches, 1 + width), width)
    heirs.scatter_reduce_(1, homes, ranks, "amin")
    stays = (heirs.gather(1, homes) == ranks) & (homes > 0)
    vacant = (heirs[:, 1:] < width).argsort(dim=1, stable=True) + 1
    moved = vacant.scatter(1, stays.argsort(dim=1, stable=True), vacant)
    return torch.where(stays, sources, moved)
