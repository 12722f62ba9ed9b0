"""Metrics, ensembles, attacks and routing statistics."""
