package betahat.client;

import betahat.v1.Prediction.PredictRequest;
import betahat.v1.PredictionServiceGrpc;
import betahat.v1.Registry.AliasChange;
import betahat.v1.RegistryServiceGrpc;
import betahat.v1.Training.CancelJobRequest;
import betahat.v1.Training.FitRequest;
import betahat.v1.Training.FitResponse;
import betahat.v1.Training.FitSpec;
import betahat.v1.Training.PathRequest;
import betahat.v1.Training.PathResponse;
import betahat.v1.Training.PathSpec;
import betahat.v1.TrainingServiceGrpc;
import betahat.v1.TrainingServiceGrpc.TrainingServiceBlockingV2Stub;
import io.grpc.Channel;
import io.grpc.Deadline;
import io.grpc.StatusException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.UUID;

/**
 * A connection to a server, which any number of threads may share.
 *
 * <p>Every call throws {@link BetahatException}, and a retry never repeats an effect. {@link
 * Table#of} says what data may hold.
 */
public final class Client implements AutoCloseable {
  private final Connection connection;

  public Client(String address) {
    this(address, new ClientOptions());
  }

  /** A client for the server at {@code HOST:PORT}. It connects at the first call. */
  public Client(String address, ClientOptions options) {
    connection = new Connection(address, options);
  }

  /** For the generated stubs, and so the calls that have no method here. It sends the token. */
  public Channel channel() {
    return connection.channel;
  }

  @Override
  public void close() {
    connection.channel.shutdownNow();
  }

  public Prediction predict(String ref, Map<String, ?> data) {
    return predict(ref, data, new PredictOptions());
  }

  /** Answers every row from one version: {@code pima@3}, {@code pima@staging} or {@code pima}. */
  public Prediction predict(String ref, Map<String, ?> data, PredictOptions options) {
    PredictRequest request = options.request(ref);
    Table table = Table.of(data);
    var chunks = table.chunks();
    return connection.attempt(
        options.timeout,
        deadline -> {
          if (chunks.size() > 1) {
            try (var stream = predictStream(ref, options)) {
              return stream.exchange(table, deadline);
            }
          }
          var stub = PredictionServiceGrpc.newBlockingV2Stub(channel()).withDeadline(deadline);
          var response = stub.predict(request.toBuilder().setRows(chunks.get(0)).build());
          return Prediction.of(List.of(response), table.size(), request.getExpectedDigest());
        });
  }

  /** The stream opens with its first table. Close it when done. */
  public PredictStream predictStream(String ref, PredictOptions options) {
    return new PredictStream(connection, options.request(ref), options.timeout);
  }

  /** Stores a new version of the model {@code name}. Interrupting the thread stops the job. */
  public Version fit(
      String name, String estimator, Map<String, ?> data, String formula, FitOptions options) {
    var spec = options.spec().setModel(name).setEstimator(estimator).setFormula(formula);
    spec.setRequestId(orNewId(spec.getRequestId()));
    Table table = Table.of(data);
    try {
      FitResponse whole =
          connection.attempt(options.timeout, deadline -> fitOnce(spec, table, options, deadline));
      var version = whole.getVersion();
      Report report = Report.decode(whole.getReport());
      return new Version(version.getRef(), version.getDigest(), version.getDetails(), report);
    } catch (RuntimeException error) {
      if (Thread.currentThread().isInterrupted() || !(error instanceof BetahatException)) {
        stop(spec.getRequestId(), error);
      }
      throw error;
    }
  }

  /** Fits along a grid and reports the losses. It stores nothing. */
  public Report path(String estimator, Map<String, ?> data, String formula, PathOptions options) {
    var spec = options.spec().setEstimator(estimator).setFormula(formula);
    Table table = Table.of(data);
    PathResponse whole =
        connection.attempt(options.timeout, deadline -> pathOnce(spec, table, options, deadline));
    return Report.decode(whole.getReport());
  }

  public AliasChange promote(String ref) {
    return promote(ref, new PromoteOptions());
  }

  /** Points an alias at a version, if that passes any gate. */
  public AliasChange promote(String ref, PromoteOptions options) {
    var request = options.request.clone().setRef(ref);
    request.setRequestId(orNewId(request.getRequestId()));
    var stub = RegistryServiceGrpc.newBlockingV2Stub(channel());
    return connection.attempt(
        options.timeout,
        deadline -> stub.withDeadline(deadline).promote(request.build()).getChange());
  }

  private FitResponse fitOnce(
      FitSpec.Builder spec, Table table, FitOptions options, Deadline deadline)
      throws StatusException, InterruptedException {
    try (var call = new JobCall<>(training(deadline).fit(), FitResponse::getJob)) {
      var request = FitRequest.newBuilder().setSpec(spec).setTotalRows(table.size());
      for (var rows : table.chunks()) {
        call.send(request.setRows(rows).build());
        request.clear();
      }
      return call.finish(FitResponse.newBuilder(), options.onProgress).build();
    }
  }

  private PathResponse pathOnce(
      PathSpec.Builder spec, Table table, PathOptions options, Deadline deadline)
      throws StatusException, InterruptedException {
    try (var call = new JobCall<>(training(deadline).path(), PathResponse::getJob)) {
      var request = PathRequest.newBuilder().setSpec(spec);
      for (Table each : options.test == null ? List.of(table) : List.of(table, options.test)) {
        request.setTotalRows(each.size());
        for (var rows : each.chunks()) {
          call.send(request.setRows(rows).setIsTest(each != table).build());
          request.clear();
        }
      }
      return call.finish(PathResponse.newBuilder(), options.onProgress).build();
    }
  }

  private TrainingServiceBlockingV2Stub training(Deadline deadline) {
    return TrainingServiceGrpc.newBlockingV2Stub(channel()).withDeadline(deadline);
  }

  /** A job outlives its call. If it cannot be stopped from here, its deadline still stops it. */
  private void stop(String id, Exception cause) {
    boolean interrupted = Thread.interrupted();
    try {
      var request = CancelJobRequest.newBuilder().setId(id).build();
      training(Connection.after(Duration.ofSeconds(2))).cancelJob(request);
    } catch (StatusException error) {
      cause.addSuppressed(error);
    }
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
  }

  private static String orNewId(String id) {
    return id.isEmpty() ? UUID.randomUUID().toString() : id;
  }
}
