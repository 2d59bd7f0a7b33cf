"""What a caller can set."""

from typing import Annotated, Literal

from pydantic import Field

from betahat.plugin import ClassParams

Positive = Annotated[float, Field(ge=1e-100, le=1e100)]


class SvmParams(ClassParams):
    kernel: Literal["rbf", "linear", "polynomial"] = Field(
        default="rbf", description="exp(-gamma |u - v|²), u'v, or (gamma u'v + coef0)^degree."
    )
    cost: Positive | Literal["auto"] = Field(
        default=1.0, description="The weight of the loss against the margin. With `auto`, cross-validation chooses it."
    )
    gamma: Positive | None = Field(default=None, description="The kernel's scale. By default, 1 over the columns.")
    degree: int = Field(default=3, ge=1, le=100, description="The polynomial kernel's degree.")
    # Below zero the kernel is not positive definite, and the answer would depend on the solver.
    coef0: float = Field(default=0.0, ge=0, description="The polynomial kernel's constant.")
    epsilon: float = Field(default=0.1, ge=0, description="In regression, the error that costs nothing, after `scale`.")
    scale: bool = Field(default=True, description="Standardise the numeric columns, and a numeric response.")
    class_weights: dict[str, Positive] = Field(default={}, description="Multiplies `cost`, by the name of the class.")
    probability: bool = Field(default=False, description="Give class probabilities, by cross-validated Platt scaling.")
    tolerance: float | None = Field(
        default=None,
        ge=1e-10,
        le=0.1,
        description="The optimality gap at which to stop: 1e-8, or 1e-4 for a kernel matrix of over 2,000 rows.",
    )
