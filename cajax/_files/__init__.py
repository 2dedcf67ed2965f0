"""What users write down: problem files, tables and settings."""

from cajax._files.parts import configure
from cajax._files.problems import load_instance, load_problem
