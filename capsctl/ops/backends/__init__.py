"""The tuned kernels, and the table that chooses among them."""
