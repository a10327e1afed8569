"""The files that hold a model: its shards, its index and its config."""
