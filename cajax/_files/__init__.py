"""What users write down: problem files, tables and settings."""
