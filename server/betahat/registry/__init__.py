"""The store: models, versions, aliases, data sets and the audit trail."""
