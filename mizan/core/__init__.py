"""Errors, decisions and utilities that every other package may import."""
