"""Fit workers: processes that can crash, or be killed, without harm to the server."""
