"""Runs jobs on a Dask cluster.

    server -> its worker (relay) -> Dask task (tasks) -> a worker process -> more Dask tasks, for its folds (shares)

A Dask task only minds a worker process like the server's own, so that limits, crashes and rounding are the same there.
"""
