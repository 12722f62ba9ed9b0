"""Looking inside a model: attacks, routing statistics, pose probes."""
