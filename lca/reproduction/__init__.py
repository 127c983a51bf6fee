"""The paper's tables, run from shards and shown beside the paper's own figures."""
