"""Load testing a server from outside, as `highway load` does. It needs the `load` extra."""
