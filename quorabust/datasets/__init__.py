"""From labelled rows to frozen roles: snapshot, audit and freeze."""
