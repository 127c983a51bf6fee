"""Training a detector: `lca train --method detector`."""
