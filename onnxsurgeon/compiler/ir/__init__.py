"""The integer program. It knows nothing of ONNX or ezkl."""
