"""`lca evaluate --report`: one self-contained HTML page."""
