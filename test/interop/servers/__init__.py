"""Real servers on loopback. The `install` script in this directory downloads them."""
