"""Files of earlier releases. Nothing else knows of their formats."""
