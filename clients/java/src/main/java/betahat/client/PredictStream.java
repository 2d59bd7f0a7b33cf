package betahat.client;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import betahat.v1.Prediction.PredictRequest;
import betahat.v1.Prediction.PredictResponse;
import betahat.v1.Prediction.PredictStreamRequest;
import betahat.v1.Prediction.PredictStreamResponse;
import betahat.v1.PredictionServiceGrpc;
import io.grpc.Deadline;
import io.grpc.StatusException;
import io.grpc.stub.BlockingClientCall;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Map;
import java.util.concurrent.TimeoutException;

/**
 * Answers table after table over one call, and follows promotions.
 *
 * <p>An error ends that call and is not retried. The next table opens another.
 */
public final class PredictStream implements AutoCloseable {
  private final Connection connection;
  private final PredictRequest request;
  private final Duration timeout;
  private BlockingClientCall<PredictStreamRequest, PredictStreamResponse> call;

  PredictStream(Connection connection, PredictRequest request, Duration timeout) {
    this.connection = connection;
    this.request = request;
    this.timeout = timeout;
  }

  /** Answers one table. Threads take turns. */
  public synchronized Prediction predict(Map<String, ?> data) {
    Table table = Table.of(data);
    try {
      return connection.once(Connection.after(timeout), deadline -> exchange(table, deadline));
    } catch (BetahatException error) {
      // Ending the call keeps a late answer from passing for that of the next table.
      close();
      throw error;
    }
  }

  @Override
  public synchronized void close() {
    if (call != null) {
      call.cancel("the stream was closed", null);
      call = null;
    }
  }

  Prediction exchange(Table table, Deadline deadline)
      throws StatusException, InterruptedException, TimeoutException {
    if (call == null) {
      call = PredictionServiceGrpc.newBlockingV2Stub(connection.channel).predictStream();
    }
    var responses = new ArrayList<PredictResponse>();
    for (var rows : table.chunks()) {
      // The later chunks name no model, so the server keeps to the version that answered the first.
      var chunk = responses.isEmpty() ? request.toBuilder() : PredictRequest.newBuilder();
      var message = PredictStreamRequest.newBuilder().setRequest(chunk.setRows(rows)).build();
      call.write(message, deadline.timeRemaining(NANOSECONDS), NANOSECONDS);
      PredictStreamResponse reply = call.read(deadline.timeRemaining(NANOSECONDS), NANOSECONDS);
      if (reply == null) {
        throw BetahatException.badResponse("ended early");
      }
      responses.add(reply.getResponse());
    }
    return Prediction.of(responses, table.size(), request.getExpectedDigest());
  }
}
