package betahat.examples;

import betahat.client.Client;
import java.util.List;
import java.util.Map;

/** Asks the model of {@code betahat demo} for one prediction. */
public class First {
  public static void main(String[] arguments) {
    try (var client = new Client(System.getenv("BETAHAT_ADDRESS"))) {
      var tumour =
          Map.of("radius", List.of(15.2), "texture", List.of(22.5), "compactness", List.of(0.11));
      var prediction = client.predict("breast-cancer", tumour);
      var row = prediction.rows().get(0);
      System.out.printf("%s %s %.4f%n", prediction.ref(), row.status(), row.number("mean"));
    }
  }
}
