"""Using a trained model: the predictor, `lca predict` and `lca export`."""
