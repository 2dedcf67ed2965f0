"""What every layer uses: errors and checks, array types, and names and descriptions of parts."""
