"""Scoring detectors: `lca evaluate --detector`."""
