"""From a request to its reply, with no knowledge of HTTP. `reply.py` is the way in."""
