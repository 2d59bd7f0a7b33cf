#pragma once

#include <grpcpp/grpcpp.h>

#include <chrono>
#include <memory>
#include <string>

#include "betahat/error.h"
#include "betahat/options.h"

namespace betahat {

using Deadline = std::chrono::system_clock::time_point;

Deadline After(Timeout timeout);

// The channel: credentials, deadlines, retries and errors.
class Connection {
 public:
  Connection(const std::string& address, const ClientOptions& options);

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }

  // After a failure, gives the channel a moment to connect. Left alone, gRPC sees to that only every five seconds.
  void Reconnect(Deadline deadline) const;

  // Throws unless the call succeeded.
  void Check(const grpc::Status& status, const grpc::ClientContext& context) const;

  // Repeats an action while the server is unavailable, within one deadline.
  template <typename Action>
  auto Attempt(Timeout timeout, const Action& action) const {
    const Deadline deadline = After(timeout);
    for (int tried = 0;; ++tried) {
      Reconnect(deadline);
      try {
        return action(deadline);
      } catch (const Error& error) {
        if (error.code() != grpc::StatusCode::UNAVAILABLE || !PauseBeforeRetry(tried, deadline)) throw;
      }
    }
  }

  template <typename Stub, typename Request, typename Response>
  Response Unary(Stub& stub, grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                 const Request& request, Timeout timeout) const {
    return Attempt(timeout, [&](Deadline deadline) {
      grpc::ClientContext context;
      context.set_deadline(deadline);
      Response response;
      Check((stub.*method)(&context, request, &response), context);
      return response;
    });
  }

 private:
  // False, and at once, if no try is left.
  bool PauseBeforeRetry(int tried, Deadline deadline) const;

  std::string address_;
  int retries_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace betahat
