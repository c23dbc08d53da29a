"""Bounded trials that print their figures and fail when a promise is broken."""
