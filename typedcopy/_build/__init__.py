"""Turns declarations into libraries.

`recipes` says what to compile, `host` and `cuda` with which programs, and `flags` with which of
the user's flags. `ninja` runs the compilers. `store` keeps the results, in the folders of `cache`,
so that only a whole one, built from today's sources, is ever loaded.
"""
