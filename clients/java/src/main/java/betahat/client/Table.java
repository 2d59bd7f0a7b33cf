package betahat.client;

import static betahat.client.BetahatException.badResponse;
import static betahat.client.BetahatException.invalid;

import betahat.v1.TableOuterClass;
import java.util.AbstractList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;

/** Named columns of equal length. */
public final class Table {
  private static final long CHUNK_BYTES = 2 << 20;
  // An answer can be much wider than its question.
  private static final int CHUNK_ROWS = 1 << 15;

  private final Map<String, Column> columns;
  private final int size;

  private Table(Map<String, Column> columns) {
    this.columns = columns;
    size = columns.values().stream().findFirst().map(Column::size).orElse(0);
  }

  /**
   * Checks and copies columns, as every call does with its data.
   *
   * <p>A column is an array or a list of numbers, strings or booleans, in which null and NaN are
   * missing. An array or list of numeric rows, or a {@link Block}, is one block column. A {@link
   * LinkedHashMap} keeps its order; any other map's columns go in the order of their names.
   */
  public static Table of(Map<String, ?> data) {
    if (data.isEmpty()) {
      throw invalid("INVALID_TABLE", "the data has no columns");
    }
    var columns = new LinkedHashMap<String, Column>();
    Map<String, ?> ordered = data instanceof LinkedHashMap ? data : new TreeMap<>(data);
    ordered.forEach((name, values) -> columns.put(name, Column.of(name, values)));
    var table = new Table(columns);
    for (String name : columns.keySet()) {
      int rows = columns.get(name).size();
      if (name.isEmpty()) {
        throw invalid("INVALID_TABLE", "a column needs a name");
      }
      if (rows != table.size) {
        throw invalid(
            "INVALID_TABLE",
            "column `%s` has %s rows, but `%s` has %s",
            name,
            rows,
            table.names().get(0),
            table.size);
      }
    }
    return table;
  }

  /** Reads a table from its chunks, in the plain form or the packed. */
  public static Table decode(List<TableOuterClass.Table> chunks) {
    var table = new Table(Codec.decode(chunks));
    if (table.columns.values().stream().anyMatch(column -> column.size() != table.size)) {
      throw badResponse("has columns of unequal length");
    }
    return table;
  }

  public List<String> names() {
    return List.copyOf(columns.keySet());
  }

  /** The number of rows. */
  public int size() {
    return size;
  }

  public boolean isText(String name) {
    return columns.containsKey(name) && columns.get(name).width() == 0;
  }

  /** A number that does not exist is NaN. A block comes row after row. The array is not a copy. */
  public double[] numbers(String name) {
    return find(name, !isText(name), "numeric").numbers();
  }

  /** A missing value is null. */
  public List<String> texts(String name) {
    // With no rows, the wire cannot tell text from numbers.
    return Collections.unmodifiableList(find(name, isText(name) || size == 0, "text").texts());
  }

  private Column find(String name, boolean suits, String kind) {
    if (!suits || !columns.containsKey(name)) {
      throw invalid("UNKNOWN_COLUMN", "there is no %s column `%s` among %s", kind, name, names());
    }
    return columns.get(name);
  }

  /** At least one message, each of about 2 MiB at most, and made only when it is asked for. */
  public List<TableOuterClass.Table> chunks() {
    long bytes = 0;
    for (Column column : columns.values()) {
      var levels = column.texts().stream().filter(Objects::nonNull).distinct();
      bytes += 8L * column.numbers().length + 4L * column.texts().size();
      bytes += levels.mapToLong(String::length).sum();
    }
    int step = (int) Math.min(Math.max(size * CHUNK_BYTES / Math.max(bytes, 1), 1), CHUNK_ROWS);
    return new AbstractList<>() {
      @Override
      public int size() {
        return Math.max(size - 1, 0) / step + 1;
      }

      @Override
      public TableOuterClass.Table get(int index) {
        int start = Objects.checkIndex(index, size()) * step;
        return Codec.encode(columns, start, Math.min(start + step, size));
      }
    };
  }
}
