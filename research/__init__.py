"""What only the studies need. It is outside the wheel, and the library never imports it."""
