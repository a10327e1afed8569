"""From the model to C++, operator schemas, Python functions and type stubs."""
