import copy

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from segment_anything import sam_model_registry

from datasets_on_disk import noise
from lca.hardware import choose_hardware
from lca.modeling.additions.adapter import Adapter
from lca.modeling.backbones import attention, fused_block, sam_weights
from lca.modeling.backbones.loading import load_backbone
from lca.modeling.segmenter import Prompts, Segmenter
from plap import PlapError

CPU = choose_hardware("cpu", "float32")


def size_of(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_parameter_counts_are_the_papers():
    adapter = Adapter(768)
    parts = (adapter.channel, adapter.spatial, adapter.contrast, *adapter.reduce, adapter.pointwise)
    assert list(map(size_of, parts)) == [24_576, 98, 769 + 10, 6_912, 1_536, 589_824]
    assert size_of(adapter) - 1 == 623_725 and adapter.gamma == -1
    assert [round(4 * size_of(Adapter(768, version)), -3) for version in ("v1", "v2", "v3")] == [
        151_000,
        151_000,
        2_495_000,
    ]


def test_the_adapter_is_the_papers_formula():
    torch.manual_seed(0)
    adapter, functional = Adapter(64), torch.nn.functional
    torch.nn.init.normal_(adapter.pointwise.weight)
    x = torch.randn(2, 64, 5, 7)
    pooled = (functional.adaptive_avg_pool2d(x, 1), functional.adaptive_max_pool2d(x, 1))
    channel = sum(adapter.channel.mlp(own.flatten(1)) for own in pooled).sigmoid()[..., None, None]
    spatial = adapter.spatial.conv(torch.cat([x.mean(1, True), x.max(1, True).values], 1)).sigmoid()
    intensity = adapter.contrast.intensity
    grey = functional.pad(functional.conv2d(x, intensity.weight[..., None, None], intensity.bias), (1, 1, 1, 1))
    edges = (sum(grey.roll(shift, axis) for shift in (1, -1) for axis in (2, 3)) - 4 * grey)[..., 1:-1, 1:-1]
    edges = torch.stack([(own - own.min()) / (own.max() - own.min() + 1e-6) for own in edges])
    depthwise, norm = adapter.reduce
    reduced = functional.group_norm(
        depthwise(x * channel * spatial * adapter.contrast.refine(edges).sigmoid()), 32, norm.weight, norm.bias
    )
    phi = functional.conv2d(reduced.relu(), adapter.pointwise.weight[..., None, None])
    expected = torch.sigmoid(torch.tensor(-1.0)) * phi
    torch.testing.assert_close(adapter(x.permute(0, 2, 3, 1)), expected.permute(0, 2, 3, 1), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("weights", ["tiny_sam", "tiny_sam2"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "additions",
    [*({"blocks": 2, "adapter": own, "decoder": True} for own in ("v1", "v2", "v3")), {"rank": 2}],
)
def test_fresh_additions_change_nothing(request, weights, precision, additions):
    hardware = choose_hardware("cpu", precision)
    backbone = load_backbone(request.getfixturevalue(weights), 128, hardware)
    canvas, prompts = backbone.framing().place(noise())[None], Prompts(boxes=torch.tensor([[9.0, 9, 70, 60]]))
    stock, fresh = Segmenter(backbone), Segmenter(backbone, additions).requires_grad_(False)
    with hardware.autocast():
        features = stock.encode(canvas)
        torch.testing.assert_close(fresh.encode(canvas), features, atol=0, rtol=0)
        # A copy of the decoder lies elsewhere in memory, which can change a product's last bit.
        torch.testing.assert_close(fresh.decode(features, prompts), stock.decode(features, prompts), atol=1e-6, rtol=0)


def test_an_adapter_reads_its_blocks_input(tiny_sam):
    backbone = load_backbone(tiny_sam, 128, CPU)
    model = Segmenter(backbone, {"blocks": 2})
    for adapter in model.adapters.values():
        torch.nn.init.normal_(adapter.pointwise.weight)
    canvas = backbone.framing().place(noise())[None]
    x = backbone.blocks[0](backbone.tokens(canvas))
    for index in (1, 2):
        x = backbone.blocks[index](x) + model.adapters[str(index)](x)
    torch.testing.assert_close(model.encode(canvas), backbone.neck([x]))


@pytest.mark.parametrize("index", [0, 2])
@pytest.mark.parametrize("path", ["one tile", "many tiles", "fused kernel"])
def test_fused_attention_is_the_installed_blocks(tiny_sam, index, path, monkeypatch):
    monkeypatch.setattr(attention, "_TILE", 3000 if path == "many tiles" else 2**22)
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: path == "fused kernel")  # what a GPU runs
    block = sam_weights.read_sam(tiny_sam).image_encoder.blocks[index]
    x = torch.randn(2, 16, 16, 64, requires_grad=True)
    outputs = [own(x) for own in (fused_block.FusedBlock(copy.deepcopy(block), 16), block)]
    torch.testing.assert_close(*outputs, atol=2e-5, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad(own.square().sum(), x) for own in outputs), atol=2e-4, rtol=0)


def test_a_smaller_grid_reads_relative_positions_with_a_stride():
    table = torch.arange(-63.0, 64)[:, None]
    steps = torch.arange(16.0)
    torch.testing.assert_close(fused_block._relative_positions(table, 16)[..., 0], 4 * (steps[:, None] - steps))


@pytest.mark.parametrize("weights", ["tiny_sam", "tiny_sam2"])
@pytest.mark.parametrize("size", [128, 150, 224, 1000])
def test_any_input_size_gives_masks_at_the_pictures_size(request, weights, size):
    import lca

    predictor = lca.load(backbone=request.getfixturevalue(weights), image_size=size)
    predictor.set_image(noise())
    assert predictor.predict(box=np.array([4, 4, 30, 20]))[0].shape == (3, 32, 48)


@pytest.mark.parametrize("name", ["vit_b", "vit_l", "vit_h"])
def test_each_architecture_is_read_from_its_shapes(name):
    with torch.device("meta"):
        stock = sam_model_registry[name]()
        ours = sam_weights._empty_sam(stock.state_dict())
    assert repr(ours) == repr(stock)
    ours.load_state_dict(stock.state_dict(), strict=True)
    assert (
        len({tuple((own.window_size, own.attn.num_heads) for own in sam.image_encoder.blocks) for sam in (ours, stock)})
        == 1
    )


def test_one_model_has_one_identity_in_any_file(tiny_sam):
    weights = load_file(tiny_sam)
    torch.save(weights, "meta.pth")
    save_file({name: tensor.half() for name, tensor in weights.items()}, "half.safetensors")
    assert len({load_backbone(path, 128, CPU).base.digest for path in (tiny_sam, "meta.pth", "half.safetensors")}) == 1


@pytest.mark.parametrize(
    "edit", [lambda own: own.pop("mask_decoder.iou_token.weight"), lambda own: own.update(extra=torch.ones(1))]
)
def test_weights_load_strictly(tiny_sam, edit):
    edit(weights := load_file(tiny_sam))
    save_file(weights, "edited.safetensors")
    with pytest.raises(PlapError, match=r"iou_token|extra"):
        load_backbone("edited.safetensors", 128, CPU)


def test_objects_are_never_unpickled(tmp_path):
    class Touches:
        def __reduce__(self):
            return (tmp_path / "touched").touch, ()

    torch.save({"weights": Touches()}, "objects.pth")
    with pytest.raises(PlapError, match="never loaded"):
        load_backbone("objects.pth", 128, CPU)
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("name", ["vit-x", "weights/missing.pth"])
def test_an_unknown_backbone_lists_the_names(name):
    with pytest.raises(PlapError, match=r"sam2\.1-tiny"):
        load_backbone(name, 128, CPU)


@pytest.mark.parametrize("tuned", [False, True])
def test_sam2_replaces_an_unstable_single_mask_only_outside_training(tiny_sam2, tuned):
    backbone = load_backbone(tiny_sam2, 128, CPU)
    backbone.decoder.dynamic_multimask_stability_thresh = 2  # no mask is stable
    model = Segmenter(backbone, {"decoder": tuned})
    features = model.encode(backbone.framing().place(noise())[None])
    for training in (True, False):
        (single, *others) = model.train(training).decode(features, Prompts(boxes=torch.tensor([[9.0, 9, 70, 60]])))[0][
            0
        ]
        assert any(torch.equal(single, other) for other in others) != training
