"""Results as users give them, checked before they reach the log."""
