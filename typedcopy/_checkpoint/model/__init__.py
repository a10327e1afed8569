"""What a model's layers are, and what the programs that load it demand."""
