"""`stratagem init`: generates a runnable project from a sample of the user's files."""
