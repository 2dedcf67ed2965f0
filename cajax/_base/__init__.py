"""What every layer uses: checks of input, labels and parts as data, tracing, and safe writing."""
