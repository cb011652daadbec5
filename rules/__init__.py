"""The built-in rules, grouped by purpose in subpackages.

Each module of a group is a *family* of related rules, except that a module named _* holds only helpers.
Families are tried in the alphabetical order of their names, whatever group they are in.
"""
