"""`typedcopy bench`: `suites` and `arithmetic` make cases, `race` times, `report` shows."""
