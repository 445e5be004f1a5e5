"""Corpora that a recipe can name. Every `Source` subclass in this package has a gin name."""
