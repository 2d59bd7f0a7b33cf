"""The Python client of betahat. docs/client.md is its manual."""

from betahat_client.client import Client
from betahat_client.data import Data
from betahat_client.errors import BetahatError
from betahat_client.results import (
    AliasChange,
    AuditEntry,
    Dataset,
    Input,
    Job,
    Method,
    Model,
    Prediction,
    Table,
    Version,
    VersionSummary,
)

__all__ = [
    "AliasChange",
    "AuditEntry",
    "BetahatError",
    "Client",
    "Data",
    "Dataset",
    "Input",
    "Job",
    "Method",
    "Model",
    "Prediction",
    "Table",
    "Version",
    "VersionSummary",
]
