package betahat.client;

import static java.lang.Double.NaN;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.junit.jupiter.api.Test;

class TableTest {
  @Test
  void ordinaryArraysBecomeColumnsInTheOrderOfTheirNames() {
    var table =
        Table.of(
            Map.of(
                "ints",
                new int[] {1, -2},
                "boxed",
                new Double[] {0.5, null},
                "block",
                new float[][] {null, {1, 2}},
                "flags",
                Arrays.asList(true, null)));
    assertEquals(List.of("block", "boxed", "flags", "ints"), table.names());
    assertArrayEquals(new double[] {1, -2}, table.numbers("ints"));
    assertArrayEquals(new double[] {0.5, NaN}, table.numbers("boxed"));
    assertArrayEquals(new double[] {NaN, NaN, 1, 2}, table.numbers("block"));
    assertEquals(Arrays.asList("true", null), table.texts("flags"));
  }

  @Test
  void whatWouldChangeOnTheWayIsRefused() {
    Object[] columns = {
      1.5,
      "text",
      Set.of(1),
      new long[] {(1L << 53) + 1},
      List.of(1, "2"),
      List.of("\ud800"),
      List.of(List.of("1"))
    };
    for (Object values : columns) {
      var error = assertThrows(BetahatException.class, () -> Table.of(Map.of("x", values)));
      assertEquals("INVALID_TABLE", error.reason());
    }
  }
}
