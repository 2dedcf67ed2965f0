"""Making the trials, by calling a function of the user's."""
