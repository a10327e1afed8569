"""Turns declarations into libraries.

`recipes` says what to compile, `ninja` runs the compilers, and `store` keeps the results so that
only a whole one, built from today's sources, is ever loaded.
"""
