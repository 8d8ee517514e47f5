"""Readers for data that is already in memory."""
