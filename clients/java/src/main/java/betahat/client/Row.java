package betahat.client;

import static io.grpc.Status.Code.FAILED_PRECONDITION;

import java.util.Objects;

/** The answer to one row. Asking a refused row for a value throws, with the reason ROW_REFUSED. */
public final class Row {
  /** The server's verdict. */
  public enum Status {
    OK,
    /** Served, but the training data does not vouch for it. */
    EXTRAPOLATED,
    REFUSED
  }

  private final Table table;
  private final int index;

  Row(Table table, int index) {
    this.table = table;
    this.index = index;
  }

  /** A verdict that this client does not know counts as a refusal. */
  public Status status() {
    return switch (cell("status")) {
      case "ok" -> Status.OK;
      case "extrapolated" -> Status.EXTRAPOLATED;
      default -> Status.REFUSED;
    };
  }

  /** Why the status is not OK. */
  public String reason() {
    return cell("reason");
  }

  /** The row's value in a column such as {@code mean}. */
  public double number(String name) {
    checkServed();
    return table.numbers(name)[index];
  }

  /** The row's value in a column such as {@code label}. */
  public String text(String name) {
    checkServed();
    return cell(name);
  }

  private String cell(String name) {
    return Objects.requireNonNullElse(table.texts(name).get(index), "");
  }

  private void checkServed() {
    if (status() == Status.REFUSED) {
      String message = "row " + (index + 1) + " was refused: " + reason();
      throw new BetahatException(FAILED_PRECONDITION, "ROW_REFUSED", message, "");
    }
  }
}
