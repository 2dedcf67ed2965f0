"""Which arm to pull, when to stop, and the learner that joins the two."""
