// Runs the steps of clients/conformance through this client: a line of JSON in, a line out.
#include <google/protobuf/util/json_util.h>
#include <grpcpp/grpcpp.h>

#include <cmath>
#include <cstring>
#include <iostream>
#include <nlohmann/json.hpp>

#include "betahat/client.h"
#include "betahat/v1/registry.grpc.pb.h"

namespace {

using namespace betahat;
using Json = nlohmann::json;

struct Interruption {};

Numbers ToNumbers(const Json& cells) {
  Numbers numbers;
  for (const Json& cell : cells) numbers.push_back(cell.is_null() ? std::nan("") : cell.get<double>());
  return numbers;
}

template <typename T>
Column ToOptionals(const Json& cells) {
  std::vector<std::optional<T>> values;
  for (const Json& cell : cells) values.push_back(cell.is_null() ? std::nullopt : std::optional(cell.get<T>()));
  return values;
}

Column ToColumn(const Json& cells) {
  if (cells.is_object()) {
    Block block{{}, cells.value("axis", Numbers{})};
    for (const Json& row : cells["rows"]) block.rows.push_back(ToNumbers(row));
    return block;
  }
  for (const Json& cell : cells) {
    if (cell.is_string()) return ToOptionals<std::string>(cells);
    if (cell.is_boolean()) return ToOptionals<bool>(cells);
  }
  return ToNumbers(cells);
}

Table ToTable(const Json& data) {
  std::map<std::string, Column> columns;
  for (const auto& column : data.items()) columns.emplace(column.key(), ToColumn(column.value()));
  return columns;
}

template <typename Message>
Message ToMessage(const Json& json) {
  Message message;
  if (!google::protobuf::util::JsonStringToMessage(json.dump(), &message).ok())
    throw std::invalid_argument(json.dump());
  return message;
}

Json Bits(double number) {
  uint64_t bits = 0;
  std::memcpy(&bits, &number, sizeof bits);
  return Json::array({std::to_string(bits)});
}

Json Show(const Table& table) {
  Json columns = Json::object();
  for (const std::string& name : table.names()) {
    Json& cells = columns[name] = Json::array();
    if (table.is_text(name)) {
      for (const auto& text : table.texts(name)) cells.push_back(text ? Json(*text) : Json());
    } else {
      for (const double number : table.numbers(name)) cells.push_back(Bits(number));
    }
  }
  return columns;
}

Json Show(const Report& report) {
  Json stats = Json::object(), tables = Json::object();
  for (const auto& [name, value] : report.stats()) stats[name] = Bits(value);
  for (const auto& [name, table] : report.tables()) tables[name] = Show(table);
  return {{"stats", stats}, {"tables", tables}, {"notes", report.notes()}};
}

Json Show(const Prediction& prediction) {
  const std::map<Status, std::string> names{
      {Status::kOk, "ok"}, {Status::kExtrapolated, "extrapolated"}, {Status::kRefused, "refused"}};
  Json statuses = Json::array(), means = Json::array();
  for (size_t index = 0; index < prediction.size(); ++index) {
    statuses.push_back(names.at(prediction.row(index).status()));
    try {
      means.push_back(Bits(prediction.row(index).number("mean")));
    } catch (const Error& error) {
      means.push_back(error.reason());
    }
  }
  return {{"ref", prediction.ref()},           {"digest", prediction.digest()}, {"event", prediction.event()},
          {"table", Show(prediction.table())}, {"statuses", statuses},          {"means", means}};
}

class Runner {
 public:
  Json Run(const std::string& line) try {
    step_ = Json::parse(line);
    const std::string call = Text("call");
    if (call == "connect") return Connect();
    if (call == "fit") return Fit();
    if (call == "path") return Path();
    if (call == "promote") return Promote();
    if (call == "predict") return Show(client_->Predict(Text("ref"), ToTable(step_["data"]), ForPrediction()));
    if (call == "send") return Show(stream_->Predict(ToTable(step_["data"])));
    if (call == "model") return Model();
    if (call != "stream") throw std::invalid_argument("unknown call " + call);
    stream_ = std::make_unique<PredictStream>(client_->Stream(Text("ref"), ForPrediction()));
    return Json::object();
  } catch (const Interruption&) {
    return {{"interrupted", true}};
  } catch (const Error& error) {
    return {{"code", CodeName(error.code())},
            {"reason", error.reason()},
            {"message", error.what()},
            {"logged", !error.request_id().empty()}};
  }

 private:
  std::string Text(const char* name) const { return step_.value(name, ""); }
  Timeout TimeoutOr(Timeout usual) const { return Timeout(step_.value("timeoutMs", usual.count())); }

  Json Connect() {
    ClientOptions options;
    options.token = Text("token");
    if (step_.contains("noRetries")) options.retries = 0;
    if (const Json& tls = step_["tls"]; tls.is_object()) {
      options.tls = Tls{tls.value("ca", ""), tls.value("certificate", ""), tls.value("key", "")};
    }
    client_ = std::make_unique<Client>(Text("address"), options);
    return Json::object();
  }

  Json Fit() {
    FitOptions options{ForModel(),
                       step_.value("bootstrap", 0U),
                       step_.contains("promote"),
                       step_.contains("force"),
                       Text("reason"),
                       Text("requestId")};
    for (const auto& one : step_["contract"].items())
      options.contract[one.key()] = ToMessage<v1::Declared>(one.value());
    if (step_.contains("validate")) options.validate = ToMessage<v1::Resampling>(step_["validate"]);
    if (step_.contains("interrupt")) options.on_progress = [](const v1::Job&) { throw Interruption{}; };
    const Version version =
        client_->Fit(Text("name"), Text("estimator"), ToTable(step_["data"]), Text("formula"), options);
    return {{"ref", version.ref},
            {"digest", version.digest},
            {"inputs", version.details.inputs_size()},
            {"report", Show(version.report)}};
  }

  Json Path() {
    PathOptions options{ForModel()};
    for (const Json& grid : step_["grids"]) options.grids.emplace_back(grid["parameter"], ToNumbers(grid["values"]));
    options.costs = step_.value("costs", options.costs);
    if (step_.contains("test")) options.test = ToTable(step_["test"]);
    return {{"report", Show(client_->Path(Text("estimator"), ToTable(step_["data"]), Text("formula"), options))}};
  }

  Json Promote() {
    const auto change = client_->Promote(
        Text("ref"), {Text("alias"), Text("expected"), step_.contains("force"), Text("reason"), Text("requestId")});
    return {{"alias", change.alias()}, {"previous", change.previous_ref()}, {"ref", change.ref()}};
  }

  Json Model() {
    grpc::ClientContext context;
    v1::GetModelRequest request;
    request.set_name(Text("name"));
    v1::GetModelResponse response;
    const auto status = v1::RegistryService::NewStub(client_->channel())->GetModel(&context, request, &response);
    if (!status.ok()) throw std::runtime_error(status.error_message());
    return {{"versions", response.model().version_count()}};
  }

  ModelOptions ForModel() {
    ModelOptions options;
    for (const auto& param : step_["params"].items()) {
      options.params.emplace(param.key(), ToMessage<google::protobuf::Value>(param.value()));
    }
    if (step_.contains("folds")) options.folds = step_["folds"].get<uint32_t>();
    if (step_.contains("foldColumn")) options.folds = Text("foldColumn");
    options.weights = Text("weights");
    options.groups = Text("groups");
    options.loss = Text("loss");
    options.seed = step_.value("seed", 0U);
    options.timeout = TimeoutOr(options.timeout);
    return options;
  }

  PredictOptions ForPrediction() const {
    PredictOptions options;
    if (Text("interval") == "confidence") options.interval = v1::INTERVAL_CONFIDENCE;
    if (Text("interval") == "prediction") options.interval = v1::INTERVAL_PREDICTION;
    options.level = step_.value("level", options.level);
    options.skip_invalid = step_.contains("skipInvalid");
    options.costs = step_.value("costs", options.costs);
    options.units = step_.value("units", options.units);
    options.contributions = step_.contains("contributions");
    options.digest = Text("digest");
    options.timeout = TimeoutOr(options.timeout);
    return options;
  }

  Json step_;
  std::unique_ptr<Client> client_;
  std::unique_ptr<PredictStream> stream_;
};

}  // namespace

int main() try {
  Runner runner;
  for (std::string line; std::getline(std::cin, line);) std::cout << runner.Run(line) << std::endl;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
