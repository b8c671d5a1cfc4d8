"""Offline tools: policy authoring, reports, diagnostics and transcript import."""
