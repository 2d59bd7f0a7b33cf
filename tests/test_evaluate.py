import json

import numpy as np
from numpy.testing import assert_allclose

from support import TRIAL, refused, run


def test_numbers(client, server, trial, name):
    version = client.fit(name, "ols", trial, "sbp ~ age + dose", promote=True)
    report = client.evaluate(name, trial)
    errors = client.predict(name, trial)["mean"] - trial["sbp"]
    expected = [np.sqrt(np.mean(errors**2)), version.stats["r_squared"], 1.96 * errors.std(ddof=1)]
    assert_allclose([report.stats[stat] for stat in ("rmse", "r_squared", "agreement_upper")], expected, 1e-10)
    shown = json.loads(run("evaluate", name, TRIAL, "--json", BETAHAT_ADDRESS=server.address).stdout)
    assert (shown["ref"], shown["stats"]) == (version.ref, report.stats)


def test_risks(client, trial):
    version = client.fit("e", "glm", trial, "ill ~ age + dose", params={"family": "binomial"})
    report, risks, ill = (
        client.evaluate(version.ref, trial),
        client.predict(version.ref, trial)["mean"],
        trial["ill"] == "yes",
    )
    assert_allclose(report.stats["auc"], np.mean(np.sign(risks[ill, None] - risks[~ill]) + 1) / 2)
    assert_allclose(report.stats["sensitivity"], np.mean(risks[ill] > 0.5))
    # A maximum-likelihood fit is perfectly calibrated on its own rows.
    assert_allclose([report.stats["calibration_slope"], report.stats["calibration_intercept"]], [1, 0], atol=1e-8)
    roc = report.tables["roc"]
    assert_allclose(np.trapezoid(roc["sensitivity"], 1 - roc["specificity"]), report.stats["auc"])
    with refused("UNSEEN_LEVEL", "row 1", "maybe"):
        client.evaluate(version.ref, trial | {"ill": ["maybe"] * 90})
