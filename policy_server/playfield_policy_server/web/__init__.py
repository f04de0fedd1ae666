"""The server for browsers and other HTTP callers. Only `settings` is light to import."""
