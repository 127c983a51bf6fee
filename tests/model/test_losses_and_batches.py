import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from datasets_on_disk import generated
from lca import TrainSettings
from lca.data.prompts import draw_prompt
from lca.modeling.placement import Framing
from lca.training.batches import Batches
from lca.training.losses import feature_loss, iou_head_loss, mask_losses, segmentation_loss
from lca.training.order import Order
from plap.pictures.masks import Rle
from plap.seeding import Draws


@given(
    arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)).filter(lambda m: m.any() and not m.all()),
    st.integers(),
)
def test_prompts_lie_where_they_claim(mask, seed):
    longest = max(mask.shape)
    prompt = draw_prompt(
        Rle.from_mask(mask), Framing(2 * longest, 2 * longest, False).placement(mask.shape), Draws(seed)
    )
    assert mask[round(prompt.positive_point[1] / 2), round(prompt.positive_point[0] / 2)]
    assert not mask[round(prompt.negative_point[1] / 2), round(prompt.negative_point[0] / 2)]
    rows, columns = np.nonzero(mask)
    assert prompt.box == [2 * columns.min(), 2 * rows.min(), 2 * columns.max() + 2, 2 * rows.max() + 2]


def test_every_pixel_of_an_object_can_be_clicked():
    mask = np.eye(5, dtype=bool) | np.eye(5, k=1, dtype=bool)
    clicks = {
        tuple(draw_prompt(Rle.from_mask(mask), Framing(5, 5, False).placement((5, 5)), Draws(n)).positive_point)
        for n in range(200)
    }
    assert len(clicks) == mask.sum()


def test_the_segmentation_loss_is_bce_plus_dice_on_the_counted_pixels():
    logits, targets = torch.randn(8, 8), (torch.rand(8, 8) > 0.5).float()
    valid_pixels = torch.zeros(8, 8)
    valid_pixels[:5] = 1
    own, truth = logits[:5], targets[:5]
    dice = 1 - (2 * (own.sigmoid() * truth).sum() + 1) / (own.sigmoid().sum() + truth.sum() + 1)
    expected = torch.nn.functional.binary_cross_entropy_with_logits(own, truth) + dice
    torch.testing.assert_close(segmentation_loss(logits, targets, valid_pixels), expected)


@pytest.mark.parametrize(("multimask", "trained"), [(True, [2]), (False, [0, 2])])
def test_both_streams_train_the_same_outputs(multimask, trained):
    targets = torch.zeros(1, 8, 8)
    targets[:, :4] = 1
    logits = torch.full((2, 1, 4, 8, 8), -1.0)
    logits[0, 0, 2, :4], logits[1, 0, 3, :2] = 1, 1  # each stream alone would choose another
    ious = torch.zeros(2, 1, 4, requires_grad=True)
    losses = mask_losses(
        logits.requires_grad_(),
        ious,
        torch.zeros(1, 4),
        targets,
        torch.ones(1, 8, 8),
        multimask=multimask,
        clean_weight=0.7,
    )
    sum(losses).backward()
    assert [own.flatten(1).any(1).nonzero().flatten().tolist() for own in logits.grad[:, 0]] == [trained, trained]
    clean, variant = logits.detach()[:, 0, trained[0]].sigmoid()
    assert losses.consistency.item() == pytest.approx((clean - variant).abs().mean().item())
    assert losses.iou_head.item() == pytest.approx((0.7 + 0.3 * 0.25) * np.var([0, 1, 0]))


def test_the_iou_head_learns_the_labels_ranking_at_the_stock_confidence():
    true, stock = torch.tensor([[0.3, 0.1, 0.5, 0.2]]), torch.tensor([[0.8, 0.95, 0.7, 0.9]])
    assert iou_head_loss(torch.tensor([[0.8, 0.55, 0.95, 0.65]]), true, stock) == pytest.approx(0, abs=1e-6)
    assert min(iou_head_loss(own, true, stock) for own in (true, stock)) > 0.01


def test_the_feature_loss_is_zero_at_the_teachers_and_weighs_the_embedding_most():
    teacher = torch.randn(2, 3, 4, 4)
    errors = [(0, 0), (1, 0), (0, 1)]
    none, coarse, fine = (feature_loss((teacher + a, teacher + b), (teacher, teacher)) for a, b in errors)
    torch.testing.assert_close(none, torch.zeros(2))
    torch.testing.assert_close(coarse, (1 / teacher.var((1, 2, 3)) + 0.01).sqrt() - 0.1)
    torch.testing.assert_close(fine, coarse / 10)


@pytest.fixture
def batches():
    shards = generated("demo", None, limit=6, severity="1,3", seed=1)  # a seed with both shapes

    def make(protocol="standard", **options):
        rows = np.array([(0, index) for index in range(6)])
        settings = TrainSettings(protocol=protocol, instances=2, curriculum=0.5)
        framing = Framing(128, 128, protocol == "paper")
        return Batches(Order([shards], rows, settings, steps=12, batch_size=3, **options), framing)

    return make


def test_an_epoch_visits_each_image_once_and_the_curriculum_adds_levels(batches):
    steps = list(map(batches(), range(12)))
    epochs = [steps[start].keys[:3] + steps[start + 1].keys[:3] for start in range(0, 12, 2)]
    assert all(len(set(epoch)) == 6 for epoch in epochs) and epochs[0] != epochs[1]
    levels = [{key.variant for batch in part for key in batch.keys[3:]} for part in (steps[:6], steps[6:])]
    assert levels == [{0}, {0, 1}]
    assert [batch.kind for batch in steps[:3]] == ["box+point", "box", "point"]
    assert all(batch.pair_indices.bincount().tolist() == [2, 2, 2] for batch in steps)


def test_processes_share_out_the_same_batch(batches):
    whole, share = batches()(4), batches(rank=1, world_size=2)(4)
    assert share.keys == whole.keys[1::3]
    torch.testing.assert_close(share.prompts.boxes, whole.prompts.boxes[whole.pair_indices == 1])


def test_padding_is_kept_out_of_the_loss_in_portrait_and_landscape(batches):
    shapes = set()
    for batch in map(batches(), range(2)):
        inside = batch.canvases[:3, 3, ::2, ::2].bool()
        assert torch.equal(batch.valid_pixels > 0, inside) and not batch.targets[~inside[batch.pair_indices]].any()
        shapes |= {(own.any(1).sum().item(), own.any(0).sum().item()) for own in inside}
    assert shapes == {(48, 64), (64, 48)}


def test_the_papers_protocol_stretches_and_adds_a_negative_point(batches):
    batch = batches("paper")(1)
    assert (
        batch.valid_pixels.all() and batch.prompts.boxes is not None and batch.prompts.labels.tolist() == [[1, 0]] * 6
    )
