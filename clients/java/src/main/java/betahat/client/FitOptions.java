package betahat.client;

import betahat.v1.Training.Declared;
import betahat.v1.Training.FitSpec;

/** The options of a fit. */
public final class FitOptions extends ModelOptions<FitOptions> {
  private final FitSpec.Builder spec = FitSpec.newBuilder();

  /** Refits on this many resamples. */
  public FitOptions bootstrap(int resamples) {
    spec.setBootstrap(resamples);
    return this;
  }

  /** Gives a column its unit and plausible range. */
  public FitOptions contract(String column, Declared declared) {
    spec.putContract(column, declared);
    return this;
  }

  /**
   * Adds an internal validation, by {@code cv} or {@code bootstrap}. A count of 0 is the default.
   */
  public FitOptions validate(String method, int resamples) {
    spec.getValidateBuilder().setMethod(method).setResamples(resamples);
    return this;
  }

  /** Makes the new version live. */
  public FitOptions promote() {
    spec.setPromote(true);
    return this;
  }

  /** Lets the promotion go ahead even if it would break the model's callers. */
  public FitOptions force() {
    spec.setForce(true);
    return this;
  }

  /** For the audit trail. */
  public FitOptions reason(String reason) {
    spec.setReason(reason);
    return this;
  }

  /** Also the job's id. A repeated call with the same one joins its job or returns its version. */
  public FitOptions requestId(String requestId) {
    spec.setRequestId(requestId);
    return this;
  }

  @Override
  FitOptions self() {
    return this;
  }

  FitSpec.Builder spec() {
    return spec.clone()
        .setParams(params)
        .setWeights(weights)
        .setSeed(seed)
        .setValidation(validation);
  }
}
