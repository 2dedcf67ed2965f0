"""Results: one row for each replicate, their summary, and their storage."""
