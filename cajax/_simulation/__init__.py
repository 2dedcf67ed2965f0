"""The simulator: the life of one replicate, and the two engines that run many of them in lockstep."""
