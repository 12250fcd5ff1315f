"""`tarry dev`: the whole pipeline on one machine."""
