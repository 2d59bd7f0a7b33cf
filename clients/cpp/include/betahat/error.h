#pragma once

#include <grpcpp/support/status_code_enum.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace betahat {

// The one exception that the client throws. what() names the cause and the way out.
class Error : public std::runtime_error {
 public:
  Error(grpc::StatusCode code, std::string reason, const std::string& message, std::string request_id = "")
      : std::runtime_error(message), code_(code), reason_(std::move(reason)), request_id_(std::move(request_id)) {}

  grpc::StatusCode code() const { return code_; }
  // A stable name for programs, such as UNSEEN_LEVEL. Where the server gave none, it is the code's name.
  const std::string& reason() const { return reason_; }
  // Finds the call in the server's log.
  const std::string& request_id() const { return request_id_; }

 private:
  grpc::StatusCode code_;
  std::string reason_, request_id_;
};

// Such as INVALID_ARGUMENT.
std::string CodeName(grpc::StatusCode code);

}  // namespace betahat
