"""What is computed from X without labels, once for all folds, subsets and trials."""
