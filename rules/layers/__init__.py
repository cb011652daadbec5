"""Rules that rewrite the layers of neural networks into the operators that ezkl computes correctly."""
