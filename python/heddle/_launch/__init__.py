"""What `heddle launch` does inside each rank."""
