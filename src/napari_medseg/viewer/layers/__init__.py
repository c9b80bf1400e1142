"""Conversion between layers and images, and how a viewer displays them. No module here needs Qt to import."""
