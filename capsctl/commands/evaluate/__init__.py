"""`capsctl eval`: one run, an ensemble, or several runs side by side."""
