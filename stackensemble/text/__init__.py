"""Preparing and counting text."""
