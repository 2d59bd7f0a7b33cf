#include "betahat/client.h"

#include <random>
#include <sstream>

#include "betahat/v1/prediction.grpc.pb.h"
#include "betahat/v1/registry.grpc.pb.h"
#include "betahat/v1/training.grpc.pb.h"
#include "connection.h"
#include "errors.h"

namespace betahat {
namespace {

std::string OrNewId(const std::string& id) {
  if (!id.empty()) return id;
  std::random_device random;
  std::ostringstream text;
  text << std::hex << random() << '-' << random() << '-' << random() << '-' << random();
  return text.str();
}

template <typename Message>
void AddCosts(const Costs& costs, Message* message) {
  for (const auto& [truth, losses] : costs) {
    for (const auto& [predicted, loss] : losses) {
      v1::Cost* cost = message->add_costs();
      cost->set_truth(truth);
      cost->set_predicted(predicted);
      cost->set_cost(loss);
    }
  }
}

// All but the rows.
v1::PredictRequest PredictRequest(const std::string& ref, const PredictOptions& options) {
  // On a stream, a request without a model would continue the one before.
  if (ref.empty()) throw Invalid("INVALID_NAME", "name the model to ask");
  v1::PredictRequest request;
  request.set_model(ref);
  request.set_expected_digest(options.digest);
  request.set_interval(options.interval);
  if (options.interval != v1::INTERVAL_UNSPECIFIED) request.set_level(options.level);
  if (options.skip_invalid) request.set_on_invalid(v1::ON_INVALID_SKIP);
  AddCosts(options.costs, &request);
  request.mutable_units()->insert(options.units.begin(), options.units.end());
  request.set_contributions(options.contributions);
  return request;
}

template <typename Spec>
void Describe(const std::string& estimator, const std::string& formula, const ModelOptions& options, Spec* spec) {
  spec->set_estimator(estimator);
  spec->set_formula(formula);
  spec->set_weights(options.weights);
  spec->set_seed(options.seed);
  for (const auto& [name, param] : options.params) (*spec->mutable_params()->mutable_fields())[name] = param.value;
  v1::Validation* validation = spec->mutable_validation();
  validation->set_groups(options.groups);
  validation->set_loss(options.loss);
  if (const auto* count = std::get_if<uint32_t>(&options.folds)) validation->set_fold_count(*count);
  if (const auto* column = std::get_if<std::string>(&options.folds)) validation->set_fold_column(*column);
}

// Writes a table's chunks, the first in `first` and the others in `later`. False if the call has ended.
template <typename Call, typename Request>
bool Send(Call& call, const Table& data, Request first, const Request& later = {}) {
  first.set_total_rows(data.size());
  for (const auto& chunk : data.Chunks()) {
    *first.mutable_rows() = data.Encode(chunk);
    if (!call.Write(first)) return false;
    first = later;
  }
  return true;
}

template <typename Request, typename Response>
using JobMethod =
    std::unique_ptr<grpc::ClientReaderWriter<Request, Response>> (v1::TrainingService::Stub::*)(grpc::ClientContext*);

// Has `send` write the requests, and merges the parts of the result into one response.
template <typename Request, typename Response, typename Sender>
Response RunJob(const Connection& connection, JobMethod<Request, Response> method, const ModelOptions& options,
                const Sender& send) {
  v1::TrainingService::Stub stub(connection.channel());
  return connection.Attempt(options.timeout, [&](Deadline deadline) {
    grpc::ClientContext context;
    context.set_deadline(deadline);
    const auto call = (stub.*method)(&context);
    if (send(*call)) call->WritesDone();
    Response whole;
    for (Response reply; call->Read(&reply);) {
      if (reply.job().state() == v1::JOB_STATE_SUCCEEDED) {
        whole.MergeFrom(reply);
      } else if (options.on_progress) {
        options.on_progress(reply.job());
      }
    }
    connection.Check(call->Finish(), context);
    if (!whole.has_job()) throw BadResponse("ended early");
    return whole;
  });
}

// A job outlives its call. If it cannot be stopped from here, its deadline still stops it.
void StopJob(const Connection& connection, const std::string& id) {
  grpc::ClientContext context;
  context.set_deadline(After(std::chrono::seconds(2)));
  v1::CancelJobRequest request;
  request.set_id(id);
  v1::CancelJobResponse response;
  v1::TrainingService::Stub(connection.channel()).CancelJob(&context, request, &response);
}

}  // namespace

Client::Client(const std::string& address, const ClientOptions& options)
    : connection_(std::make_shared<Connection>(address, options)) {}

std::shared_ptr<grpc::Channel> Client::channel() const { return connection_->channel(); }

Prediction Client::Predict(const std::string& ref, const Table& data, const PredictOptions& options) const {
  const auto chunks = data.Chunks();
  if (chunks.size() > 1) {
    return connection_->Attempt(options.timeout,
                                [&](Deadline deadline) { return Stream(ref, options).Exchange(data, deadline); });
  }
  v1::PredictRequest request = PredictRequest(ref, options);
  *request.mutable_rows() = data.Encode(chunks.front());
  v1::PredictionService::Stub stub(channel());
  const auto response = connection_->Unary(stub, &v1::PredictionService::Stub::Predict, request, options.timeout);
  return {{response}, data.size(), options.digest};
}

PredictStream Client::Stream(const std::string& ref, const PredictOptions& options) const {
  return {connection_, PredictRequest(ref, options), options.timeout};
}

Version Client::Fit(const std::string& name, const std::string& estimator, const Table& data,
                    const std::string& formula, const FitOptions& options) const {
  v1::FitRequest first;
  v1::FitSpec* spec = first.mutable_spec();
  Describe(estimator, formula, options, spec);
  spec->set_model(name);
  spec->set_bootstrap(options.bootstrap);
  spec->mutable_contract()->insert(options.contract.begin(), options.contract.end());
  if (options.validate) *spec->mutable_validate() = *options.validate;
  spec->set_promote(options.promote);
  spec->set_force(options.force);
  spec->set_reason(options.reason);
  spec->set_request_id(OrNewId(options.request_id));
  try {
    const v1::FitResponse whole = RunJob(*connection_, &v1::TrainingService::Stub::Fit, options,
                                         [&](auto& call) { return Send(call, data, first); });
    const v1::Version& version = whole.version();
    return {version.ref(), version.digest(), version.details(), Report(whole.report())};
  } catch (const Error&) {
    throw;
  } catch (...) {
    StopJob(*connection_, spec->request_id());
    throw;
  }
}

Report Client::Path(const std::string& estimator, const Table& data, const std::string& formula,
                    const PathOptions& options) const {
  v1::PathRequest first, of_test;
  Describe(estimator, formula, options, first.mutable_spec());
  for (const auto& [parameter, values] : options.grids) {
    v1::Grid* grid = first.mutable_spec()->add_grids();
    grid->set_parameter(parameter);
    grid->mutable_values()->Add(values.begin(), values.end());
  }
  AddCosts(options.costs, first.mutable_spec());
  of_test.set_is_test(true);
  const auto send = [&](auto& call) {
    return Send(call, data, first) && (!options.test || Send(call, *options.test, of_test, of_test));
  };
  return Report(RunJob(*connection_, &v1::TrainingService::Stub::Path, options, send).report());
}

v1::AliasChange Client::Promote(const std::string& ref, const PromoteOptions& options) const {
  v1::PromoteRequest request;
  request.set_ref(ref);
  request.set_alias(options.alias);
  request.set_expected_ref(options.expected);
  request.set_force(options.force);
  request.set_reason(options.reason);
  request.set_request_id(OrNewId(options.request_id));
  v1::RegistryService::Stub stub(channel());
  return connection_->Unary(stub, &v1::RegistryService::Stub::Promote, request, options.timeout).change();
}

}  // namespace betahat
