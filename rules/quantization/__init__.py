"""Rules that turn quantized and half-precision models back into float32 ones."""
