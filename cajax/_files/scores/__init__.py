"""Arms' scores on shared questions, from evaluation tools' logs and from tables."""
