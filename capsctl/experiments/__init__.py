"""Many runs: sweeps, the papers' recipes, reports."""
