"""Fitting and predicting for any estimator. It knows no wire and no storage."""
