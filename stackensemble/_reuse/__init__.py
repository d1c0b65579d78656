"""The store of finished work, and the fingerprints that name it."""
