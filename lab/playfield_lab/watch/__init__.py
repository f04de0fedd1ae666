"""`playfield watch`: a page on which a policy plays. Only `settings` is light to import."""
