package betahat.client;

import betahat.v1.Registry.PromoteRequest;
import java.time.Duration;

/** The options of a promotion. */
public final class PromoteOptions {
  final PromoteRequest.Builder request = PromoteRequest.newBuilder();
  Duration timeout = Connection.LONG;

  /** The default is {@code live}. */
  public PromoteOptions alias(String alias) {
    request.setAlias(alias);
    return this;
  }

  /** Names the version that the alias must point to now. */
  public PromoteOptions expected(String ref) {
    request.setExpectedRef(ref);
    return this;
  }

  /** Promotes even a version that would break the alias's callers. */
  public PromoteOptions force() {
    request.setForce(true);
    return this;
  }

  /** For the audit trail. */
  public PromoteOptions reason(String reason) {
    request.setReason(reason);
    return this;
  }

  /** A repeated call with the same id gets the first answer and changes nothing. */
  public PromoteOptions requestId(String requestId) {
    request.setRequestId(requestId);
    return this;
  }

  /** The default is an hour, since a gate may have to run. */
  public PromoteOptions timeout(Duration timeout) {
    this.timeout = timeout;
    return this;
  }
}
