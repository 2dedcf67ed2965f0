"""Races. Both kinds prove the claims of a `Goal` by betting on them, and differ only in the bet."""
