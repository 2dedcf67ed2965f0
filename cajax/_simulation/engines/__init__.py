"""The engines, which run many replicates at once on a CPU or on JAX's devices."""
