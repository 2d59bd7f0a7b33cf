#pragma once

#include <memory>
#include <string>

#include "betahat/error.h"
#include "betahat/options.h"
#include "betahat/prediction.h"
#include "betahat/table.h"
#include "betahat/v1/registry.pb.h"

namespace grpc {
class Channel;
}

namespace betahat {

class Connection;

// A stored fit, and its report.
struct Version {
  std::string ref, digest;
  v1::VersionDetails details;
  Report report;
};

// Answers table after table over one call, and follows promotions. It is for one thread at a time.
//
// An error ends that call and is not retried. The next table opens another.
class PredictStream {
 public:
  PredictStream(PredictStream&&) noexcept;
  PredictStream& operator=(PredictStream&&) noexcept;
  ~PredictStream();

  Prediction Predict(const Table& data);

 private:
  friend class Client;
  class Call;
  PredictStream(std::shared_ptr<const Connection> connection, v1::PredictRequest request, Timeout timeout);
  Prediction Exchange(const Table& data, std::chrono::system_clock::time_point deadline);

  std::shared_ptr<const Connection> connection_;
  v1::PredictRequest request_;
  Timeout timeout_;
  std::unique_ptr<Call> call_;
};

// A connection to a server, which any number of threads may share. Every call throws Error, and a retry never repeats
// an effect.
class Client {
 public:
  // It connects at the first call.
  explicit Client(const std::string& address = "127.0.0.1:50051", const ClientOptions& options = {});

  // Answers every row from one version. `ref` is a version (pima@3), an alias (pima@staging) or a bare name.
  Prediction Predict(const std::string& ref, const Table& data, const PredictOptions& options = {}) const;
  // The stream opens with its first table.
  PredictStream Stream(const std::string& ref, const PredictOptions& options = {}) const;
  // Stores a new version of the model `name`.
  Version Fit(const std::string& name, const std::string& estimator, const Table& data, const std::string& formula,
              const FitOptions& options = {}) const;
  // Fits along a grid and reports the losses. It stores nothing.
  Report Path(const std::string& estimator, const Table& data, const std::string& formula,
              const PathOptions& options = {}) const;
  // Points an alias at a version, if that passes any gate.
  v1::AliasChange Promote(const std::string& ref, const PromoteOptions& options = {}) const;

  // For the generated stubs, and so the calls that have no method here. It sends the token.
  std::shared_ptr<grpc::Channel> channel() const;

 private:
  std::shared_ptr<const Connection> connection_;
};

}  // namespace betahat
