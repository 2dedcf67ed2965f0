"""What an experiment stores: its trials and its changes."""
