"""Imports agent hosts' transcripts as receipts. A reader for each host parses them into events."""
