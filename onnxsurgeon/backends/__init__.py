"""onnxruntime, tract and ezkl, each run in a child process."""
