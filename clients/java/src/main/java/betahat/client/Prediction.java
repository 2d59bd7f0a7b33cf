package betahat.client;

import static betahat.client.BetahatException.badResponse;

import betahat.v1.Prediction.PredictResponse;
import java.util.List;
import java.util.stream.IntStream;

/**
 * A row of answers for each row sent, and the version that made them.
 *
 * @param event of two classes, the one whose probability is {@code mean}
 * @param table the same answers by column, where a refused row's numbers are NaN
 */
public record Prediction(String ref, String digest, String event, List<Row> rows, Table table) {
  static Prediction of(List<PredictResponse> responses, int size, String pinned) {
    if (!pinned.isEmpty() && !responses.stream().allMatch(one -> one.getDigest().equals(pinned))) {
      throw badResponse("comes from another version than the pinned one");
    }
    var table = Table.decode(responses.stream().map(PredictResponse::getPredictions).toList());
    if (table.size() != size || !table.names().containsAll(List.of("status", "reason"))) {
      throw badResponse("lacks a status for each row");
    }
    List<Row> rows = IntStream.range(0, size).mapToObj(index -> new Row(table, index)).toList();
    PredictResponse first = responses.get(0);
    return new Prediction(first.getRef(), first.getDigest(), first.getEvent(), rows, table);
  }
}
