"""Composition of any scikit-learn classifiers. Nothing here knows a particular member."""
