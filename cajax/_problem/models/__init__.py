"""Models: how theta gives the means, how to estimate it, and how to project it onto a pitfall."""
