"""One file for each `plap` command that is more than a look at the manifest."""
