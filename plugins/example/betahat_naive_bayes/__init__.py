"""A whole betahat plugin."""

import itertools

import numpy as np
from pydantic import Field
from scipy.special import softmax

from betahat import plugin


class NaiveBayesParams(plugin.ClassParams):
    smoothing: float = Field(default=1e-3, gt=0, description="The share of a column's variance added to each class's.")


class NaiveBayes(plugin.Estimator[NaiveBayesParams]):
    """Gaussian naive Bayes: within a class, the columns are independent and normal."""

    name = "naive_bayes"
    Params = NaiveBayesParams
    traits = plugin.Traits(weights=True)

    def response(self, params: NaiveBayesParams) -> plugin.Response:
        return plugin.Response.CLASSES

    def fit(self, training: plugin.Training, params: NaiveBayesParams) -> plugin.Fit:
        x = training.matrix
        if constant := list(itertools.compress(training.column_names, np.ptp(x, axis=0) == 0)):
            raise plugin.Refusal("CONSTANT_COLUMN", f"{plugin.listed(constant)} is constant; leave it out")
        members = [training.weights * (training.response == code) for code in range(len(training.classes))]
        means = np.array([np.average(x, axis=0, weights=weights) for weights in members])
        variances = np.array([np.average((x - means[k]) ** 2, axis=0, weights=w) for k, w in enumerate(members)])
        priors = np.sum(members, axis=1) / training.weights.sum()
        overall = priors @ (variances + (means - priors @ means) ** 2)
        state = {"means": means, "variances": variances + params.smoothing * overall, "priors": priors}
        return plugin.Fit(state, plugin.Report(tables={"classes": {"class": training.classes, "prior": priors}}))

    def predict(self, model: plugin.State, rows: plugin.Rows) -> plugin.Prediction:
        losses = (rows.matrix[:, None] - model["means"]) ** 2 / model["variances"] + np.log(model["variances"])
        return plugin.Prediction({"probability": softmax(np.log(model["priors"]) - losses.sum(axis=2) / 2, axis=1)})


@plugin.hookimpl
def betahat_estimators() -> list[NaiveBayes]:
    return [NaiveBayes()]
