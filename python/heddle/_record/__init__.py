"""Records a job for `heddle diff`, under `heddle launch` or its own launcher."""
