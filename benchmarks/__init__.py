"""Each job beside its peer, in one run: `python -m benchmarks --help`."""
