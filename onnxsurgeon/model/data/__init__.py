"""Inputs for a model: from files, from text or at random."""
