"""The numbers in a weight, however it is stored, and their conversion."""
