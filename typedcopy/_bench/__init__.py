"""`typedcopy bench`: `race` times the cases of the suites, and `report` shows the results."""
