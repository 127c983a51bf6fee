"""Each job beside its peer, in one run: `python -m benchmarks --help`."""

import os

# The `lca` command sets this for itself, and the peers get the same benefit.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
