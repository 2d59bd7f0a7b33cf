package betahat.client;

import betahat.v1.Training.Job;
import betahat.v1.Training.Validation;
import com.google.protobuf.NullValue;
import com.google.protobuf.Struct;
import com.google.protobuf.Value;
import java.time.Duration;
import java.util.Map;
import java.util.function.Consumer;

/** What the options of a fit and of a path have in common. */
public abstract sealed class ModelOptions<T> permits FitOptions, PathOptions {
  final Struct.Builder params = Struct.newBuilder();
  final Validation.Builder validation = Validation.newBuilder();
  String weights = "";
  long seed;
  Consumer<Job> onProgress = job -> {};
  Duration timeout = Connection.LONG;

  ModelOptions() {}

  abstract T self();

  /** Sets one of the estimator's parameters: a number, string, boolean, array, list or map. */
  public T param(String name, Object value) {
    params.putFields(name, toValue(name, value));
    return self();
  }

  /** Names the column of prior weights. */
  public T weights(String column) {
    weights = column;
    return self();
  }

  /** Cross-validates on this many folds. */
  public T folds(int count) {
    validation.setFoldCount(count);
    return self();
  }

  /** Cross-validates on the folds that this column labels. */
  public T folds(String column) {
    validation.setFoldColumn(column);
    return self();
  }

  /** Names a column, such as the patient, whose rows must stay in one fold. */
  public T groups(String column) {
    validation.setGroups(column);
    return self();
  }

  /** Names the loss, such as {@code mae}. The default suits the response. */
  public T loss(String loss) {
    validation.setLoss(loss);
    return self();
  }

  /** Seeds the folds and whatever else is random. */
  public T seed(long seed) {
    this.seed = seed;
    return self();
  }

  /** Hears of the job's progress, on the calling thread. If it throws, the job stops. */
  public T onProgress(Consumer<Job> onProgress) {
    this.onProgress = onProgress;
    return self();
  }

  /** The default is an hour. */
  public T timeout(Duration timeout) {
    this.timeout = timeout;
    return self();
  }

  private static Value toValue(String name, Object source) {
    var value = Value.newBuilder();
    if (source == null) {
      value.setNullValue(NullValue.NULL_VALUE);
    } else if (source instanceof Number number) {
      value.setNumberValue(number.doubleValue());
    } else if (source instanceof String text) {
      value.setStringValue(text);
    } else if (source instanceof Boolean flag) {
      value.setBoolValue(flag);
    } else if (source instanceof Map<?, ?> map) {
      var fields = value.getStructValueBuilder();
      map.forEach((key, item) -> fields.putFields(key.toString(), toValue(name, item)));
    } else if (Column.isSeries(source)) {
      var items = value.getListValueBuilder();
      Column.cells(source).forEach(item -> items.addValues(toValue(name, item)));
    } else {
      throw BetahatException.invalid(
          "INVALID_PARAMETER", "parameter `%s` cannot be a %s", name, source.getClass().getName());
    }
    return value.build();
  }
}
