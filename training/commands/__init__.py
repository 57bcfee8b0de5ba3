"""The commands that prepare data and train. Each imports its work only when it runs."""
