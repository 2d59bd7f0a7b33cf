"""The fixed limits on input. docs/limits.md lists them beside those that an operator sets."""

from betahat.errors import Refusal

MESSAGE_BYTES = 16 << 20
HEADER_LENGTH = 65_536
PARAMETERS = 100
JSON_CONTAINERS = 1_000_000
JSON_CELLS = 10_000_000
TRAINING_ROWS = 100_000_000
PREDICTION_ROWS = 1_000_000
PREDICTION_CELLS = 20_000_000
COLUMNS = 200_000
MESSAGE_FIELDS = 1_200_000  # room for a tensor for each column
DESIGN_COLUMNS = 200_000
FORMULA_LENGTH = 1_000_000
FORMULA_NESTING = 20
INTERACTION_ORDER = 20
CLASSES = 1_000
GRID_POINTS = 10_000
FOLDS = 10_000
RESAMPLES = 100_000
COVARIANCE_ROWS = 1_000
MAGNITUDE = 1e100
VERSION_BYTES = 512 << 20
REQUEST_ID_LENGTH = 128
REASON_LENGTH = 2_000
GATE_LENGTH = 2_000
SECONDS_BETWEEN_CHUNKS = 60
PAGE_SIZE = 1_000


def check(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise Refusal("LIMIT_EXCEEDED", f"{what}: {amount:,} is over the limit of {limit:,}")


def check_memory(needed: int, limit: int, what: str) -> None:
    if needed > limit:
        raise Refusal(
            "MEMORY_LIMIT",
            f"{what} needs about {needed / 2**20:,.0f} MiB, and the limit is {limit / 2**20:,.0f} MiB; "
            "use fewer rows or terms, or raise the server's --fit-memory",
            "RESOURCE_EXHAUSTED",
        )
