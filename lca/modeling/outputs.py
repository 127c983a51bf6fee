"""SAM's decoder gives four masks for a prompt: a single one, then three readings of an ambiguous prompt."""

from torch import Tensor

SINGLE, MULTIMASK = slice(0, 1), slice(1, 4)


def best_multimask(ious: Tensor) -> Tensor:
    """The index, among all four, of the best of the three by N x 4 IoUs."""
    return MULTIMASK.start + ious[:, MULTIMASK].argmax(1)


def choose_output(logits: Tensor, ious: Tensor, multimask: bool) -> tuple[Tensor, Tensor]:
    """N x 1 x h x w logits and N predicted IoUs: the single mask's, or those of the best of the three."""
    if not multimask:
        return logits[:, SINGLE], ious[:, SINGLE.start]
    best = best_multimask(ious)[:, None]
    return logits.gather(1, best[..., None, None].expand(-1, -1, *logits.shape[2:])), ious.gather(1, best)[:, 0]
