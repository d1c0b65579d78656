"""The members: one estimator family a file."""
