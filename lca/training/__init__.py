"""`lca train`: batches, loss, cache, run folder and the loop that joins them."""
