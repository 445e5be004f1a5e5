"""Training objectives, one module each. Every `Objective` subclass in this package can be named in a gin file."""
