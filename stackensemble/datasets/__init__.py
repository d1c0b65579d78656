"""Sample data, and readers for the formats of the shared tasks."""

from ._reviews import load_sample_reviews
from ._sentimix import read_sentimix

__all__ = ["load_sample_reviews", "read_sentimix"]
