"""The web application: browse a run, inspect one galaxy, find similar ones, and vote."""
