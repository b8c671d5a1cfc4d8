"""HTML rendering in English and Arabic."""
