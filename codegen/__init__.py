"""The generator. Data flows one way, and none of it needs torch:

YAML -> document -> load -> model -> routing -> emit (with fragments) -> output
"""
