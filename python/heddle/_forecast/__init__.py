"""What `heddle forecast` does inside a rank: it runs alone, and leaves a trace to be judged."""
