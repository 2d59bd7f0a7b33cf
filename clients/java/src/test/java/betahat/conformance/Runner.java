package betahat.conformance;

import static java.nio.charset.StandardCharsets.UTF_8;

import betahat.client.BetahatException;
import betahat.client.Block;
import betahat.client.Client;
import betahat.client.ClientOptions;
import betahat.client.FitOptions;
import betahat.client.ModelOptions;
import betahat.client.PathOptions;
import betahat.client.PredictOptions;
import betahat.client.PredictStream;
import betahat.client.Prediction;
import betahat.client.PromoteOptions;
import betahat.client.Report;
import betahat.client.Row;
import betahat.client.Table;
import betahat.v1.Registry.GetModelRequest;
import betahat.v1.RegistryServiceGrpc;
import betahat.v1.Training.Declared;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.Function;

/** Runs the steps of clients/conformance through this client: a line of JSON in, a line out. */
public class Runner {
  private static final Gson JSON = new GsonBuilder().serializeNulls().create();

  private Client client;
  private PredictStream stream;
  private JsonObject step;

  public static void main(String[] arguments) {
    var runner = new Runner();
    var output = new PrintStream(System.out, true, UTF_8);
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    input.lines().forEach(line -> output.println(JSON.toJson(runner.outcome(line))));
  }

  private Map<String, ?> outcome(String line) {
    step = JSON.fromJson(line, JsonObject.class);
    try {
      return run();
    } catch (BetahatException error) {
      if (Thread.interrupted()) {
        return Map.of("interrupted", true);
      }
      return Map.of(
          "code",
          error.code(),
          "reason",
          error.reason(),
          "message",
          error.getMessage(),
          "logged",
          !error.requestId().isEmpty());
    }
  }

  private Map<String, ?> run() {
    return switch (text("call")) {
      case "connect" -> connect();
      case "fit" -> fit();
      case "path" -> path();
      case "promote" -> promote();
      case "predict" -> prediction(client.predict(text("ref"), columns("data"), predictOptions()));
      case "stream" -> {
        stream = client.predictStream(text("ref"), predictOptions());
        yield Map.of();
      }
      case "send" -> prediction(stream.predict(columns("data")));
      case "model" -> {
        var request = GetModelRequest.newBuilder().setName(text("name")).build();
        var response = RegistryServiceGrpc.newBlockingStub(client.channel()).getModel(request);
        yield Map.of("versions", response.getModel().getVersionCount());
      }
      default -> throw new IllegalArgumentException("unknown call " + text("call"));
    };
  }

  private Map<String, ?> connect() {
    var options = new ClientOptions().token(text("token"));
    given("noRetries", flag -> options.retries(0));
    if (step.get("tls") instanceof JsonObject tls) {
      Function<String, Path> file = name -> Path.of(tls.get(name).getAsString());
      options.tls();
      if (tls.has("ca")) {
        options.tls(file.apply("ca"));
      }
      if (tls.has("certificate")) {
        options.certificate(file.apply("certificate"), file.apply("key"));
      }
    }
    if (client != null) {
      client.close();
    }
    client = new Client(text("address"), options);
    return Map.of();
  }

  private Map<String, ?> fit() {
    var options =
        modelOptions(new FitOptions()).reason(text("reason")).requestId(text("requestId"));
    given("bootstrap", count -> options.bootstrap(count.getAsInt()));
    members(step.get("contract"))
        .forEach((name, one) -> options.contract(name, declared(one.getAsJsonObject())));
    if (step.get("validate") instanceof JsonObject how) {
      options.validate(how.get("method").getAsString(), how.get("resamples").getAsInt());
    }
    given("promote", flag -> options.promote());
    given("force", flag -> options.force());
    given("interrupt", flag -> options.onProgress(job -> Thread.currentThread().interrupt()));
    var version =
        client.fit(text("name"), text("estimator"), columns("data"), text("formula"), options);
    return Map.of(
        "ref",
        version.ref(),
        "digest",
        version.digest(),
        "inputs",
        version.details().getInputsCount(),
        "report",
        report(version.report()));
  }

  private Map<String, ?> path() {
    record Grid(String parameter, double[] values) {}

    var options = modelOptions(new PathOptions());
    costs(options::cost);
    given("test", test -> options.test(columns("test")));
    if (step.has("grids")) {
      for (Grid grid : JSON.fromJson(step.get("grids"), Grid[].class)) {
        options.grid(grid.parameter(), grid.values());
      }
    }
    return Map.of(
        "report",
        report(client.path(text("estimator"), columns("data"), text("formula"), options)));
  }

  private Map<String, ?> promote() {
    var options = new PromoteOptions().alias(text("alias")).expected(text("expected"));
    options.reason(text("reason")).requestId(text("requestId"));
    given("force", flag -> options.force());
    var change = client.promote(text("ref"), options);
    return Map.of(
        "alias", change.getAlias(), "previous", change.getPreviousRef(), "ref", change.getRef());
  }

  private <T extends ModelOptions<T>> T modelOptions(T options) {
    members(step.get("params"))
        .forEach((name, value) -> options.param(name, JSON.fromJson(value, Object.class)));
    given("folds", count -> options.folds(count.getAsInt()));
    given("foldColumn", name -> options.folds(name.getAsString()));
    given("seed", seed -> options.seed(seed.getAsLong()));
    given("timeoutMs", time -> options.timeout(Duration.ofMillis(time.getAsLong())));
    return options.weights(text("weights")).groups(text("groups")).loss(text("loss"));
  }

  private PredictOptions predictOptions() {
    var options = new PredictOptions().digest(text("digest"));
    double level = step.has("level") ? step.get("level").getAsDouble() : 0.95;
    switch (text("interval")) {
      case "confidence" -> options.confidenceInterval(level);
      case "prediction" -> options.predictionInterval(level);
      default -> {}
    }
    costs(options::cost);
    members(step.get("units")).forEach((name, unit) -> options.unit(name, unit.getAsString()));
    given("contributions", flag -> options.contributions());
    given("skipInvalid", flag -> options.skipInvalid());
    given("timeoutMs", time -> options.timeout(Duration.ofMillis(time.getAsLong())));
    return options;
  }

  private interface CostSetter {
    void set(String truth, String predicted, double cost);
  }

  private void costs(CostSetter setter) {
    for (var truth : members(step.get("costs")).entrySet()) {
      for (var predicted : members(truth.getValue()).entrySet()) {
        setter.set(truth.getKey(), predicted.getKey(), predicted.getValue().getAsDouble());
      }
    }
  }

  private static Declared declared(JsonObject fields) {
    var declared = Declared.newBuilder().setUnit(fields.get("unit").getAsString());
    declared.setMinimum(fields.get("minimum").getAsDouble());
    return declared.setMaximum(fields.get("maximum").getAsDouble()).build();
  }

  private String text(String name) {
    return step.has(name) ? step.get(name).getAsString() : "";
  }

  private void given(String name, Consumer<JsonElement> use) {
    if (step.has(name)) {
      use.accept(step.get(name));
    }
  }

  private Map<String, ?> columns(String field) {
    Map<String, JsonElement> data = members(step.get(field));
    return byName(data.keySet(), name -> column(data.get(name)));
  }

  private static Object column(JsonElement values) {
    if (!(values instanceof JsonObject block)) {
      return JSON.fromJson(values, List.class);
    }
    return block.has("axis") ? JSON.fromJson(block, Block.class) : column(block.get("rows"));
  }

  private static Map<String, JsonElement> members(JsonElement object) {
    return object == null ? Map.of() : object.getAsJsonObject().asMap();
  }

  private static Map<String, ?> byName(Collection<String> names, Function<String, ?> value) {
    var map = new LinkedHashMap<String, Object>();
    names.forEach(name -> map.put(name, value.apply(name)));
    return map;
  }

  private static Object bits(double number) {
    return List.of(Long.toUnsignedString(Double.doubleToRawLongBits(number)));
  }

  private static Map<String, ?> table(Table table) {
    return byName(
        table.names(),
        name ->
            table.isText(name)
                ? table.texts(name)
                : Arrays.stream(table.numbers(name)).mapToObj(Runner::bits).toList());
  }

  private static Map<String, ?> report(Report report) {
    var stats = byName(report.stats().keySet(), name -> bits(report.stats().get(name)));
    var tables = byName(report.tables().keySet(), name -> table(report.tables().get(name)));
    return Map.of("stats", stats, "tables", tables, "notes", report.notes());
  }

  private static Map<String, ?> prediction(Prediction prediction) {
    var statuses =
        prediction.rows().stream().map(row -> row.status().name().toLowerCase(Locale.ROOT));
    return Map.of(
        "ref",
        prediction.ref(),
        "digest",
        prediction.digest(),
        "event",
        prediction.event(),
        "table",
        table(prediction.table()),
        "statuses",
        statuses.toList(),
        "means",
        prediction.rows().stream().map(Runner::mean).toList());
  }

  private static Object mean(Row row) {
    try {
      return bits(row.number("mean"));
    } catch (BetahatException error) {
      return error.reason();
    }
  }
}
