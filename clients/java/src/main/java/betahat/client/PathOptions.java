package betahat.client;

import betahat.v1.Training.PathSpec;
import java.util.Arrays;
import java.util.Map;

/** The options of a path. */
public final class PathOptions extends ModelOptions<PathOptions> {
  private final PathSpec.Builder spec = PathSpec.newBuilder();
  Table test;

  /** Adds one of at most two parameters to sweep. With no values, the estimator chooses them. */
  public PathOptions grid(String parameter, double... values) {
    Arrays.stream(values).forEach(spec.addGridsBuilder().setParameter(parameter)::addValues);
    return this;
  }

  /** Adds the loss from one mistake. The path's loss is then the mean cost. */
  public PathOptions cost(String truth, String predicted, double cost) {
    spec.addCostsBuilder().setTruth(truth).setPredicted(predicted).setCost(cost);
    return this;
  }

  /** Gives rows for {@code test_loss}. */
  public PathOptions test(Map<String, ?> data) {
    test = Table.of(data);
    return this;
  }

  @Override
  PathOptions self() {
    return this;
  }

  PathSpec.Builder spec() {
    return spec.clone()
        .setParams(params)
        .setWeights(weights)
        .setSeed(seed)
        .setValidation(validation);
  }
}
