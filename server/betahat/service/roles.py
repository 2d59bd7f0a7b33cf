"""Which roles may do what. An operation that is not named here needs `admin`."""

import enum


class Role(enum.StrEnum):
    PREDICT = "predict"
    FIT = "fit"
    PROMOTE = "promote"
    MONITOR = "monitor"
    ADMIN = "admin"


def _granted(roles: str, operations: str) -> dict[str, frozenset[str]]:
    return dict.fromkeys(operations.split(), frozenset([*map(Role, roles.split()), Role.ADMIN]))


# A load balancer's probes carry no token.
PUBLIC = frozenset({"Health", "ServerLive", "ServerReady"})
ADMIN_ONLY = frozenset({Role.ADMIN})
ROLES_OF = {
    **_granted("predict", "Predict PredictStream ModelInfer ModelStreamInfer"),
    **_granted("fit", "Fit Path Validate GetJob CancelJob UploadDataset"),
    **_granted("promote", "Promote Rollback"),
    **_granted("monitor", "Metrics"),
    **_granted("fit promote", "Evaluate ExportVersion GetDataset ListDatasets ListJobs GetGate ListEvidence"),
    **_granted("fit promote", "ListAuditEntries VerifyAudit"),
    **_granted("predict fit promote", "GetModel ListModels GetVersion ListVersions ModelMetadata ModelReady"),
    **_granted("predict fit promote", "ListEstimators ServerMetadata Reflection OpenApi Console"),
}
# A token for certain models may do these without naming one. Any other call that names none would concern them all.
NEED_NO_MODEL = frozenset(
    {"CancelJob", "GetJob", "ListEstimators", "OpenApi", "Path", "Reflection", "ServerMetadata", "Validate"}
)
