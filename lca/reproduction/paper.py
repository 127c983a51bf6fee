"""The figures that the paper (arXiv 2605.20436v1) reports: mIoU on clean images, then on variants."""

COMPARISON = {  # Table 2, by dataset
    "cityscapes": {
        "stock": (0.562, 0.560),
        "decoder": (0.770, 0.767),
        "YOLOv11s": (0.245, 0.238),
        "lca": (0.759, 0.756),
        "lca+decoder": (0.787, 0.784),
    },
    "voc": {
        "stock": (0.614, 0.608),
        "decoder": (0.725, 0.713),
        "YOLOv11s": (0.542, 0.518),
        "lca": (0.690, 0.682),
        "lca+decoder": (0.735, 0.728),
    },
    "coco": {
        "stock": (0.658, 0.652),
        "decoder": (0.806, 0.804),
        "YOLOv11s": (0.364, 0.346),
        "lca": (0.792, 0.788),
        "lca+decoder": (0.814, 0.811),
    },
    "unity": {
        "stock": (0.610, 0.606),
        "decoder": (0.823, 0.808),
        "YOLOv11s": (0.052, 0.038),
        "lca": (0.801, 0.797),
        "lca+decoder": (0.833, 0.837),
    },
}
SIZES = {128: (0.6379, 0.6329), 256: (0.6285, 0.6232), 512: (0.6256, 0.6212), 1024: (0.6355, 0.6303)}  # Table 3
VERSIONS = {"v1": (0.6592, 0.6524), "v2": (0.6589, 0.6517), "v3": (0.6905, 0.6848)}  # Table 4
CONSISTENCY = {  # Table 5
    0.0: (0.6146, 0.6081),
    0.1: (0.6148, 0.6086),
    0.5: (0.6147, 0.6083),
    1.0: (0.6158, 0.6083),
    5.0: (0.6152, 0.6080),
    10.0: (0.6145, 0.6074),
}
BLEND = {  # Table 10
    0.0: (0.6368, 0.6321),
    0.1: (0.6375, 0.6320),
    0.3: (0.6378, 0.6339),
    0.5: (0.6377, 0.6328),
    0.7: (0.6382, 0.6329),
    1.0: (0.6371, 0.6316),
}
PARAMETERS = {"stock": (93.7, 0.0), "decoder": (93.7, 4.0), "lca": (96.2, 2.4), "lca+decoder": (96.2, 6.4)}
"""Table 9, in millions: all, then trainable."""

COUNTED_BLOCKS = 4
"""The paper's parameter counts, in Tables 4 and 9, are those of four adapters."""
