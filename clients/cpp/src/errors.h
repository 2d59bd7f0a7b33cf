#pragma once

#include <string>

#include "betahat/error.h"

namespace betahat {

// For input that is refused before it is sent.
inline Error Invalid(const std::string& reason, const std::string& message) {
  return {grpc::StatusCode::INVALID_ARGUMENT, reason, message};
}

inline Error BadResponse(const std::string& problem) {
  return {grpc::StatusCode::INTERNAL, "INVALID_RESPONSE", "the server's answer " + problem};
}

}  // namespace betahat
