// A device's loop. Its sensor is standard input, with a spectrum on each line, and its display is standard output.
//
//     device ADDRESS REF DIGEST < spectra.txt
//
// The model takes one block, `spectrum`. BETAHAT_TOKEN, and BETAHAT_CA for TLS, are read from the environment.
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <sstream>
#include <string>
#include <thread>

#include "betahat/client.h"

namespace {

using namespace std::chrono_literals;

// How long a spectrum is worth an answer.
constexpr auto kFresh = 60s;

void Show(const std::string& text) { std::cout << text << std::endl; }

// The display gets a number for an `ok` row and for nothing else. A reason may quote numbers, so it goes to the log.
void Show(const betahat::Row& row) {
  if (row.status() == betahat::Status::kOk) return Show(std::to_string(row.number("mean")));
  Show(row.status() == betahat::Status::kExtrapolated ? "--- out of range" : "--- bad reading");
  std::clog << row.reason() << '\n';
}

bool MayPass(const betahat::Error& error) {
  // A server that is stopping cancels its streams.
  return error.code() == grpc::StatusCode::UNAVAILABLE || error.code() == grpc::StatusCode::CANCELLED ||
         error.code() == grpc::StatusCode::DEADLINE_EXCEEDED;
}

void Measure(betahat::PredictStream& stream, const betahat::Numbers& spectrum) {
  const auto stale = std::chrono::steady_clock::now() + kFresh;
  for (bool told = false;; told = true) {
    try {
      // After an error, this opens the stream again.
      return Show(stream.Predict({{"spectrum", betahat::Block{{spectrum}}}}).row(0));
    } catch (const betahat::Error& error) {
      if (!MayPass(error) || std::chrono::steady_clock::now() > stale) throw;
      if (!told) Show("--- reconnecting");
      std::this_thread::sleep_for(250ms);
    }
  }
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 4 || *arguments[3] == '\0') throw std::invalid_argument("usage: device ADDRESS REF DIGEST");
  betahat::ClientOptions connection;
  if (const char* token = std::getenv("BETAHAT_TOKEN")) connection.token = token;
  if (const char* ca = std::getenv("BETAHAT_CA")) connection.tls = betahat::Tls{ca};
  betahat::PredictOptions options;
  options.digest = arguments[3];
  options.skip_invalid = true;
  options.timeout = 10s;
  auto stream = betahat::Client(arguments[1], connection).Stream(arguments[2], options);

  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    betahat::Numbers spectrum;
    for (std::string word; words >> word;) {
      char* end = nullptr;
      const double value = std::strtod(word.c_str(), &end);
      spectrum.push_back(*end == '\0' ? value : std::nan(""));
    }
    try {
      Measure(stream, spectrum);
    } catch (const betahat::Error& error) {
      Show("--- error " + error.reason());
      std::clog << error.what() << '\n';
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
