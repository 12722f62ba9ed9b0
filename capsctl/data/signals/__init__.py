"""The user's signals: reading recordings, splitting them, and then cutting them into windows."""
