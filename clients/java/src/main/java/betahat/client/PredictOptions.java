package betahat.client;

import betahat.v1.Prediction.Interval;
import betahat.v1.Prediction.OnInvalid;
import betahat.v1.Prediction.PredictRequest;
import java.time.Duration;

/** The options of a prediction, or of every prediction on a stream. */
public final class PredictOptions {
  private final PredictRequest.Builder request = PredictRequest.newBuilder();
  Duration timeout = Connection.SHORT;

  /** Asks for an interval for the mean of all cases like the row, at a level such as 0.95. */
  public PredictOptions confidenceInterval(double level) {
    request.setInterval(Interval.INTERVAL_CONFIDENCE).setLevel(level);
    return this;
  }

  /** Asks for an interval for the outcome of one new case, at a level such as 0.95. */
  public PredictOptions predictionInterval(double level) {
    request.setInterval(Interval.INTERVAL_PREDICTION).setLevel(level);
    return this;
  }

  /** Refuses only the rows that cannot be predicted, where otherwise one fails the whole call. */
  public PredictOptions skipInvalid() {
    request.setOnInvalid(OnInvalid.ON_INVALID_SKIP);
    return this;
  }

  /** Adds the loss from one mistake. {@code label} is then the class of least expected loss. */
  public PredictOptions cost(String truth, String predicted, double cost) {
    request.addCostsBuilder().setTruth(truth).setPredicted(predicted).setCost(cost);
    return this;
  }

  /** Lets only the version with this digest answer. */
  public PredictOptions digest(String digest) {
    request.setExpectedDigest(digest);
    return this;
  }

  /** States a column's unit. The call is refused unless the version's contract has the same. */
  public PredictOptions unit(String column, String unit) {
    request.putUnits(column, unit);
    return this;
  }

  /** Asks for the columns {@code baseline} and {@code contribution[TERM]}. */
  public PredictOptions contributions() {
    request.setContributions(true);
    return this;
  }

  /** The default is 30 s. On a stream it bounds the wait for each answer. */
  public PredictOptions timeout(Duration timeout) {
    this.timeout = timeout;
    return this;
  }

  /** All but the rows. */
  PredictRequest request(String ref) {
    // On a stream, a request without a model would continue the one before.
    if (ref.isEmpty()) {
      throw BetahatException.invalid("INVALID_NAME", "name the model to ask");
    }
    return request.clone().setModel(ref).build();
  }
}
