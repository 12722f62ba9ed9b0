"""Routing algorithms for vector capsules, one file each. `config/registry.py` names them."""
