package betahat.client;

import static betahat.client.BetahatException.badResponse;
import static java.nio.ByteOrder.LITTLE_ENDIAN;

import betahat.v1.TableOuterClass;
import com.google.protobuf.ByteString;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Converts between columns and the {@code Table} message. */
final class Codec {
  private Codec() {}

  static TableOuterClass.Table encode(Map<String, Column> columns, int start, int end) {
    var table = TableOuterClass.Table.newBuilder();
    // Neighbouring numeric columns share one message.
    TableOuterClass.Column.Builder run = null;
    for (var entry : columns.entrySet()) {
      Column column = entry.getValue();
      if (column.width() == 1 && column.axis().length == 0) {
        run = run == null ? table.addColumnsBuilder() : run;
        run.addNames(entry.getKey());
        run.setPackedNumbers(run.getPackedNumbers().concat(pack(column, start, end)));
        continue;
      }
      run = null;
      var message = table.addColumnsBuilder().setName(entry.getKey());
      if (column.width() == 0) {
        encodeTexts(column.texts().subList(start, end), message);
      } else {
        message.setWidth(column.width()).setPackedNumbers(pack(column, start, end));
        Arrays.stream(column.axis()).forEach(message::addAxis);
      }
    }
    return table.build();
  }

  private static ByteString pack(Column column, int start, int end) {
    int count = (end - start) * column.width();
    var packed = ByteBuffer.allocate(8 * count).order(LITTLE_ENDIAN);
    packed.asDoubleBuffer().put(column.numbers(), start * column.width(), count);
    return ByteString.copyFrom(packed);
  }

  private static void encodeTexts(List<String> texts, TableOuterClass.Column.Builder message) {
    var positions = new LinkedHashMap<String, Integer>();
    var codes = ByteBuffer.allocate(4 * texts.size()).order(LITTLE_ENDIAN);
    for (String text : texts) {
      codes.putInt(text == null ? -1 : positions.computeIfAbsent(text, level -> positions.size()));
    }
    message.addAllTexts(positions.keySet()).setPackedCodes(ByteString.copyFrom(codes.array()));
  }

  static Map<String, Column> decode(List<TableOuterClass.Table> chunks) {
    var parts = new LinkedHashMap<String, List<Column>>();
    try {
      for (var chunk : chunks) {
        for (var message : chunk.getColumnsList()) {
          decodeColumns(message)
              .forEach(
                  (name, part) -> parts.computeIfAbsent(name, k -> new ArrayList<>()).add(part));
        }
      }
    } catch (IndexOutOfBoundsException error) {
      throw badResponse("has a malformed column");
    }
    var columns = new LinkedHashMap<String, Column>();
    parts.forEach((name, pieces) -> columns.put(name, join(pieces)));
    return columns;
  }

  private static Map<String, Column> decodeColumns(TableOuterClass.Column message) {
    List<String> texts = decodeTexts(message);
    if (!texts.isEmpty()) {
      message.getNullsList().forEach(row -> texts.set(row, null));
      return Map.of(message.getName(), Column.ofTexts(texts));
    }
    var packed = view(message.getPackedNumbers()).asDoubleBuffer();
    double[] numbers =
        packed.hasRemaining() ? new double[packed.remaining()] : unbox(message.getNumbersList());
    packed.get(numbers, 0, packed.remaining());
    int width = Math.max(message.getWidth(), 1);
    for (int row : message.getNullsList()) {
      Arrays.fill(numbers, row * width, (row + 1) * width, Double.NaN);
    }
    if (message.getNamesCount() == 0) {
      return Map.of(
          message.getName(), new Column(width, numbers, unbox(message.getAxisList()), texts));
    }
    var columns = new LinkedHashMap<String, Column>();
    int rows = numbers.length / message.getNamesCount();
    for (int i = 0; i < message.getNamesCount(); i++) {
      double[] own = Arrays.copyOfRange(numbers, i * rows, (i + 1) * rows);
      columns.put(message.getNames(i), Column.ofNumbers(own));
    }
    return columns;
  }

  private static List<String> decodeTexts(TableOuterClass.Column message) {
    var texts = new ArrayList<String>();
    var codes = view(message.getPackedCodes()).asIntBuffer();
    if (!codes.hasRemaining()) {
      texts.addAll(message.getTextsList());
      message.getBooleansList().forEach(value -> texts.add(value.toString()));
    }
    while (codes.hasRemaining()) {
      int code = codes.get();
      texts.add(code < 0 ? null : message.getTexts(code));
    }
    return texts;
  }

  private static Column join(List<Column> parts) {
    double[] numbers =
        parts.stream().flatMapToDouble(part -> Arrays.stream(part.numbers())).toArray();
    List<String> texts = parts.stream().flatMap(part -> part.texts().stream()).toList();
    return new Column(parts.get(0).width(), numbers, parts.get(0).axis(), texts);
  }

  private static ByteBuffer view(ByteString bytes) {
    return bytes.asReadOnlyByteBuffer().order(LITTLE_ENDIAN);
  }

  private static double[] unbox(List<Double> numbers) {
    return numbers.stream().mapToDouble(Double::doubleValue).toArray();
  }
}
