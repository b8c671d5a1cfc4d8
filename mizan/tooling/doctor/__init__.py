"""Diagnoses an installation and applies safe fixes."""
