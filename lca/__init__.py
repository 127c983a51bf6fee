"""Train, evaluate and use Segment Anything with a lighting adapter."""

import os

import lazy_loader

# On a CPU, faulting large tensors in page by page costs as much as using them. PyTorch reads this at its
# first allocation, and asks Linux for huge pages instead.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

# The names are listed in __init__.pyi and load on first use, so that `--help` needs no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
