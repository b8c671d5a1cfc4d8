"""The stages of one call: resolve, evaluate, admit and finalize."""
