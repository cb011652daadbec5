"""Turns a static model into exact integer circuits, in parts that fit in memory."""
