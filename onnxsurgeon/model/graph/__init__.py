"""The static graph: building it, folding its constants and turning it back into ONNX."""
