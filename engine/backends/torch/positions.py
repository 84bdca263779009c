"""Where each token of a prompt is, for the rotary embedding."""

import torch
from torch import Tensor

from engine.models.checkpoint import Checkpoint
from engine.models.prompt import Prompt


def rope_positions(prompt: Prompt, checkpoint: Checkpoint) -> Tensor:
    """[1, length], or with M-RoPE [3, 1, length]: time, row and column.

    These are vLLM's, and the papers'. Each family in transformers asks for other inputs.
    """
    length, rate = len(prompt.token_ids), checkpoint.traits.positions_a_second
    if not checkpoint.traits.uses_mrope:
        return torch.arange(length)[None]
    vision = getattr(checkpoint.config, "thinker_config", checkpoint.config).vision_config
    rate, merge = rate and getattr(vision, "tokens_per_second", rate), vision.spatial_merge_size

    runs, done, following = [], 0, 0
    for item in (item for item in prompt.items if item.modality != "audio"):
        steps, rows, columns = item.tensors[f"{item.modality}_grid_thw"][0].tolist()
        seconds = float(item.tensors.get("second_per_grid_ts", 0))
        times = (torch.arange(steps if rate else 1, dtype=torch.float64) * (seconds * rate)).long()
        grid = torch.cartesian_prod(
            times, torch.arange(rows // merge), torch.arange(columns // merge)
        ).T
        for start in item.places[:: grid.shape[1]]:
            runs.append(following + torch.arange(start - done).expand(3, -1))
            runs.append(following + start - done + grid)
            done, following = start + grid.shape[1], int(runs[-1].max()) + 1
    runs.append(following + torch.arange(length - done).expand(3, -1))
    return torch.cat(runs, dim=1)[:, None]
