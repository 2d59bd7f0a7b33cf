"""The Python client of betahat. docs/client.md is its manual."""

from betahat_client.client import Client
from betahat_client.data import Data
from betahat_client.errors import BetahatError
from betahat_client.results import (
    AliasChange,
    AuditCheck,
    AuditEntry,
    Check,
    Dataset,
    Evaluation,
    Evidence,
    Gate,
    Input,
    Job,
    Method,
    Model,
    Prediction,
    Report,
    Table,
    Version,
    VersionSummary,
)
from betahat_client.transport import Tls
from betahat_wire.table import Block

__all__ = [
    "AliasChange",
    "AuditCheck",
    "AuditEntry",
    "BetahatError",
    "Block",
    "Check",
    "Client",
    "Data",
    "Dataset",
    "Evaluation",
    "Evidence",
    "Gate",
    "Input",
    "Job",
    "Method",
    "Model",
    "Prediction",
    "Report",
    "Table",
    "Tls",
    "Version",
    "VersionSummary",
]
