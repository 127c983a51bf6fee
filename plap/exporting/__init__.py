"""Writing ordinary datasets, for `plap export` and `lca predict`."""
