"""`typedcopy bench`: `suites` makes the cases, `race` times them, `report` shows the ratios."""
