#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "betahat/table.h"
#include "betahat/v1/prediction.pb.h"
#include "betahat/v1/training.pb.h"

namespace betahat {

using Timeout = std::chrono::milliseconds;
// The loss from each mistake. It is indexed by the true class, then the predicted.
using Costs = std::map<std::string, std::map<std::string, double>>;

// The paths of PEM files.
struct Tls {
  // The authority to trust. Empty means the system's.
  std::string ca{};
  // The client's own certificate and its key, if it has one.
  std::string certificate{}, key{};
};

struct ClientOptions {
  // Turns encryption on.
  std::optional<Tls> tls{};
  // Sent with every call. Except to loopback, it needs `tls`.
  std::string token{};
  // How many more times to try a call while the server is unavailable.
  int retries = 6;
};

struct PredictOptions {
  // v1::INTERVAL_CONFIDENCE or v1::INTERVAL_PREDICTION, and its coverage.
  v1::Interval interval = v1::INTERVAL_UNSPECIFIED;
  double level = 0.95;
  // Refuses only the rows that cannot be predicted, where otherwise one fails the whole call.
  bool skip_invalid = false;
  // Makes `label` the class of least expected loss.
  Costs costs{};
  // If set, only the version with this digest may answer.
  std::string digest{};
  // States the unit of each column named. The call is refused unless the version's contract has the same.
  std::map<std::string, std::string> units{};
  // Asks for the columns `baseline` and `contribution[TERM]`.
  bool contributions = false;
  // On a stream, it bounds the wait for each answer.
  Timeout timeout = std::chrono::seconds(30);
};

// The value of an estimator's parameter.
struct Param {
  Param(bool flag) { value.set_bool_value(flag); }
  Param(int number) { value.set_number_value(number); }
  Param(double number) { value.set_number_value(number); }
  Param(const char* text) { value.set_string_value(text); }
  Param(const std::string& text) { value.set_string_value(text); }
  Param(const Numbers& numbers) {
    auto* list = value.mutable_list_value();
    for (const double number : numbers) list->add_values()->set_number_value(number);
  }
  // For any other shape.
  Param(google::protobuf::Value any) : value(std::move(any)) {}

  google::protobuf::Value value;
};

// What the options of a fit and of a path have in common.
struct ModelOptions {
  std::map<std::string, Param> params{};
  // The column of prior weights.
  std::string weights{};
  // A count for cross-validation, or a column of fold labels.
  std::variant<std::monostate, uint32_t, std::string> folds{};
  // A column, such as the patient, whose rows must stay in one fold.
  std::string groups{};
  std::string loss{};
  uint64_t seed = 0;
  // Runs on the calling thread. If it throws, the job stops.
  std::function<void(const v1::Job&)> on_progress{};
  Timeout timeout = std::chrono::hours(1);
};

struct FitOptions : ModelOptions {
  // A count of resamples.
  uint32_t bootstrap = 0;
  // Makes the new version live. `force` and `reason` are then as in PromoteOptions.
  bool promote = false, force = false;
  std::string reason{};
  // Also the job's id. A repeated call with the same one joins its job or returns its version.
  std::string request_id{};
  // Gives columns their units and plausible ranges.
  std::map<std::string, v1::Declared> contract{};
  // Adds an internal validation of the whole fit to the report.
  std::optional<v1::Resampling> validate{};
};

struct PathOptions : ModelOptions {
  // At most two parameters, each with the values to try. What is left empty is the estimator's choice.
  std::vector<std::pair<std::string, Numbers>> grids{};
  // Rows for `test_loss`.
  std::optional<Table> test{};
  // Makes the loss the mean cost of the class of least expected loss.
  Costs costs{};
};

struct PromoteOptions {
  std::string alias = "live";
  // If set, the version that the alias must point to now.
  std::string expected{};
  // Promotes even a version that would break the alias's callers.
  bool force = false;
  // For the audit trail.
  std::string reason{};
  std::string request_id{};
  // A gate may have to run.
  Timeout timeout = std::chrono::hours(1);
};

}  // namespace betahat
