"""Helpers that the rules of several groups use. No rule is defined here."""
