package betahat.client;

import betahat.v1.TableOuterClass;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** What a fit or a path found. */
public record Report(Map<String, Double> stats, Map<String, Table> tables, List<String> notes) {
  /** Reads a report whose parts have been merged. */
  public static Report decode(TableOuterClass.Report message) {
    var stats = new LinkedHashMap<String, Double>();
    message.getStatsList().forEach(stat -> stats.put(stat.getName(), stat.getValue()));
    var chunks = new LinkedHashMap<String, List<TableOuterClass.Table>>();
    for (var part : message.getTablesList()) {
      chunks.computeIfAbsent(part.getName(), name -> new ArrayList<>()).add(part.getTable());
    }
    var tables = new LinkedHashMap<String, Table>();
    chunks.forEach((name, parts) -> tables.put(name, Table.decode(parts)));
    return new Report(stats, tables, message.getNotesList());
  }
}
