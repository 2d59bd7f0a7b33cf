"""Reports for people: plots, tables and the model card. It reads what the client returns, and knows no estimator."""
