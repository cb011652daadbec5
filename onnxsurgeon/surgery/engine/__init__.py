"""What a rule is, and how rules are priced and applied."""
