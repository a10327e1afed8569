"""Decides what each weight of one model becomes. Nothing here writes a file."""
