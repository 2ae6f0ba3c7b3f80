"""A bundle's stored files. Nothing here runs a model."""
