// Asks the model of `betahat demo` for one prediction.
#include <cstdio>
#include <cstdlib>

#include "betahat/client.h"

int main() try {
  using betahat::Numbers;
  const char* address = std::getenv("BETAHAT_ADDRESS");
  const betahat::Client client(address ? address : "127.0.0.1:50051");
  const betahat::Table tumour{{"radius", Numbers{15.2}}, {"texture", Numbers{22.5}}, {"compactness", Numbers{0.11}}};
  const auto prediction = client.Predict("breast-cancer", tumour);
  const auto row = prediction.row(0);
  std::printf("%s %s %.4f\n", prediction.ref().c_str(), row.text("status").c_str(), row.number("mean"));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
