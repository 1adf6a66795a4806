"""The command line. A job imports its libraries only when it runs."""
