"""The console's pages. They work without JavaScript, which adds live updates and drafts."""
