"""From an integer program to parts that ezkl proves: gates, their checker, their cost and their ONNX."""
