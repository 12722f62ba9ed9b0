"""The scripts that `capsctl export` copies beside an ONNX model. They must not import capsctl."""
