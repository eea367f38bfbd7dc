"""What kernvet.torch is made of."""
