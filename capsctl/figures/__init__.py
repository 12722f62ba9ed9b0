"""Everything that a user sees: the console, TensorBoard, figures and reports."""
