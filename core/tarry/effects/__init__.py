"""The calls through which a handler acts on the world, and what is remembered of them."""
