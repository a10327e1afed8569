"""Turns declarations into libraries.

`libraries` lists those of a `project`, and `recipes` and `cuda` say what each is compiled from.
`toolchain` runs the compilers. `store` keeps the results, in the folders of `cache`, so that only a
whole library, built from today's sources, is ever loaded.
"""
