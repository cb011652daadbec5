"""The static model as one value, and the list of passes that make it."""
