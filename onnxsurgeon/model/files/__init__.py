"""Reading and writing models, with their large weights left on disk."""
