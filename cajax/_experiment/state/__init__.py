"""What follows from the log. Nothing here touches a file."""
