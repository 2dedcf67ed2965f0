"""What the best allocation of a budget is, when the truth is known."""
