"""The proven tests that the built-in models give the `Mixture` stop. docs/proofs.md derives each."""
