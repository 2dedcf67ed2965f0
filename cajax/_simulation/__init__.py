"""The simulator: replicates in lockstep, in chunks, on every core or device."""
