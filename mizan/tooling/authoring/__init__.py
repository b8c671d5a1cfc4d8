"""Policy authoring tools. Every decision that they show comes from the real engine."""
