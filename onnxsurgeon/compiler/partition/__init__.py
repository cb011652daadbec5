"""Passes that cut a program, and the planner that assigns it to parts."""
