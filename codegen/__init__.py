"""The generator. Data flows one way, and none of it needs torch:

YAML -> read -> model -> routing and signature -> write -> files
"""
