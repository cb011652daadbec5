"""From a static model to a program of exact integer steps, and its simulator."""
