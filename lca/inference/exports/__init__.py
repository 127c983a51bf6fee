"""`lca export`: a run in a form that needs none of our code."""
