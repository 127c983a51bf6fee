"""The shard set: its format (docs/shard-format.md), its one writer and its one reader."""
