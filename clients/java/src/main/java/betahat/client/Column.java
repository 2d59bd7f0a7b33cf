package betahat.client;

import static betahat.client.BetahatException.invalid;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.reflect.Array;
import java.math.BigInteger;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/** Numbers, row after row, or else texts and a width of 0. */
record Column(int width, double[] numbers, double[] axis, List<String> texts) {
  static final double[] NONE = {};

  static Column ofNumbers(double[] numbers) {
    return new Column(1, numbers, NONE, List.of());
  }

  static Column ofTexts(List<String> texts) {
    return new Column(0, NONE, NONE, texts);
  }

  int size() {
    return width == 0 ? texts.size() : numbers.length / width;
  }

  /** Checks and copies what a caller gave. */
  static Column of(String name, Object values) {
    if (values instanceof double[] numbers) {
      return ofNumbers(numbers.clone());
    }
    if (values instanceof Block block) {
      return block(name, Arrays.asList(block.rows()), block.axis().clone());
    }
    if (!isSeries(values)) {
      throw invalid("INVALID_TABLE", "column `%s` must be an array or a list", name);
    }
    List<?> cells = cells(values);
    if (cells.stream().allMatch(Column::isNumber)) {
      return ofNumbers(numbers(cells));
    }
    if (cells.stream().anyMatch(Column::isSeries)) {
      return block(name, cells, NONE);
    }
    var encoder = UTF_8.newEncoder();
    var texts = new ArrayList<String>(cells.size());
    for (Object cell : cells) {
      boolean isText = cell instanceof CharSequence text && encoder.canEncode(text);
      if (!(cell == null || isText || cell instanceof Boolean)) {
        throw invalid(
            "INVALID_TABLE",
            "column `%s` must hold only numbers that fit a double, or only booleans and text",
            name);
      }
      texts.add(cell == null ? null : cell.toString());
    }
    return ofTexts(texts);
  }

  private static Column block(String name, List<?> rows, double[] axis) {
    var first = rows.stream().filter(Column::isSeries).findFirst();
    int width = Math.max(first.map(row -> cells(row).size()).orElse(axis.length), 1);
    var numbers = new double[Math.multiplyExact(rows.size(), width)];
    Arrays.fill(numbers, Double.NaN);
    int offset = 0;
    for (Object row : rows) {
      if (row != null) {
        double[] values = blockRow(row);
        if (values.length != width) {
          throw invalid(
              "INVALID_TABLE",
              "the rows of the block `%s` must be numbers, and equally many",
              name);
        }
        System.arraycopy(values, 0, numbers, offset, width);
      }
      offset += width;
    }
    return new Column(width, numbers, axis, List.of());
  }

  private static double[] blockRow(Object row) {
    if (row instanceof double[] numbers) {
      return numbers;
    }
    List<?> cells = isSeries(row) ? cells(row) : List.of();
    return cells.stream().allMatch(Column::isNumber) ? numbers(cells) : NONE;
  }

  static boolean isSeries(Object values) {
    return values instanceof List || (values != null && values.getClass().isArray());
  }

  static List<?> cells(Object series) {
    return series instanceof List<?> list
        ? list
        : IntStream.range(0, Array.getLength(series)).mapToObj(i -> Array.get(series, i)).toList();
  }

  private static boolean isNumber(Object cell) {
    // A record number too long for a double would lose its last digits.
    if (cell instanceof Long || cell instanceof BigInteger) {
      return Math.abs(((Number) cell).doubleValue()) < 0x1p53;
    }
    return cell == null || cell instanceof Number;
  }

  private static double[] numbers(List<?> cells) {
    return cells.stream()
        .mapToDouble(cell -> cell == null ? Double.NaN : ((Number) cell).doubleValue())
        .toArray();
  }
}
