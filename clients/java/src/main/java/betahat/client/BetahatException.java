package betahat.client;

import io.grpc.Metadata;
import io.grpc.Status;
import io.grpc.StatusException;

/** The one exception that the client throws. Its message names the cause and the way out. */
public final class BetahatException extends RuntimeException {
  private static final long serialVersionUID = 1;

  private final Status.Code code;
  private final String reason;
  private final String requestId;

  BetahatException(Status.Code code, String reason, String message, String requestId) {
    super(message);
    this.code = code;
    this.reason = reason;
    this.requestId = requestId;
  }

  public Status.Code code() {
    return code;
  }

  /** A stable name, such as {@code UNSEEN_LEVEL}. Where the server gave none, it is the code's. */
  public String reason() {
    return reason;
  }

  /** Finds the call in the server's log. Empty if the error did not come from the server. */
  public String requestId() {
    return requestId;
  }

  /** For input that is refused before it is sent. */
  static BetahatException invalid(String reason, String format, Object... values) {
    return new BetahatException(Status.Code.INVALID_ARGUMENT, reason, format.formatted(values), "");
  }

  static BetahatException badResponse(String problem) {
    return new BetahatException(
        Status.Code.INTERNAL, "INVALID_RESPONSE", "the server's answer " + problem, "");
  }

  static BetahatException of(Status.Code code, String message) {
    return new BetahatException(code, code.name(), message, "");
  }

  static BetahatException of(StatusException error, String address) {
    Status status = error.getStatus();
    String reason = trailer(error, "betahat-reason");
    String message = status.getDescription() == null ? "" : status.getDescription();
    // A stopping gRPC server cancels, in these words, the calls that it had not yet begun.
    if (status.getCode() == Status.Code.CANCELLED && message.equals("CANCELLED")) {
      status = Status.UNAVAILABLE;
    }
    if (reason.isEmpty() && status.getCode() == Status.Code.UNAVAILABLE) {
      Object detail = status.getCause() == null ? message : status.getCause();
      message = "cannot reach a betahat server at %s (%s)".formatted(address, detail);
    }
    var translated =
        new BetahatException(
            status.getCode(),
            reason.isEmpty() ? status.getCode().name() : reason,
            message,
            trailer(error, "x-request-id"));
    translated.initCause(error);
    return translated;
  }

  private static String trailer(StatusException error, String name) {
    var key = Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER);
    Metadata trailers = error.getTrailers();
    return trailers != null && trailers.containsKey(key) ? trailers.get(key) : "";
  }
}
