"""Scores of translations, and tests of systems against each other."""
