"""From users' files to frozen roles."""
