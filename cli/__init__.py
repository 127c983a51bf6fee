"""The `plap` and `lca` commands: options in, one library call, result out."""
