"""How often Knowledge finds the right passage in the Python documentation."""
