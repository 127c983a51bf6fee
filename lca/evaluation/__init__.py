"""`lca evaluate`: scoring instances, summarising them with intervals, and the report."""
