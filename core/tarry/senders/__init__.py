"""What Tarry knows about each sender."""
