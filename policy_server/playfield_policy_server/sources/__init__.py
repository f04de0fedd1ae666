"""Where policies come from, and the store that holds them."""
