"""On a large problem, a replicate looks at every pitfall only now and then, and follows a few in between."""
