"""Runs the compilers: which ones, with which of the user's flags, and through ninja."""
