"""From a source to finished shard sets: the hold-out split, the workers, the journal and the writer."""
