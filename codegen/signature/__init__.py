"""What each function that is a torch operator takes and returns.

`record` has the Signature, from which a function's `def`, schema, stub and docstring are made. The
other modules give the signatures of one family of functions each.
"""
