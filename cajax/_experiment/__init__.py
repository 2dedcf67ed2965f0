"""Live experiments. The `log` of trials and changes is the truth, and the `state` follows from it."""
