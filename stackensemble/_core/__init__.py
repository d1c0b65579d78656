"""Base classes, parameters, validation, the target and the stored formats."""
