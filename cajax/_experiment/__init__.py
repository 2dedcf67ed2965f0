"""A real experiment: the simulator's learner, with its data in a SQLite file."""
