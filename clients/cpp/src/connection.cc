#include "connection.h"

#include <arpa/inet.h>
#include <grpcpp/support/client_interceptor.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <random>
#include <sstream>
#include <thread>

#include "errors.h"

namespace betahat {
namespace {

namespace hooks = grpc::experimental;

// gRPC's own call credentials refuse every channel without TLS, loopback too.
class Bearer : public hooks::Interceptor, public hooks::ClientInterceptorFactoryInterface {
 public:
  explicit Bearer(std::string token) : token_(std::move(token)) {}

  Interceptor* CreateClientInterceptor(hooks::ClientRpcInfo*) override { return new Bearer(token_); }

  void Intercept(hooks::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(hooks::InterceptionHookPoints::PRE_SEND_INITIAL_METADATA)) {
      batch->GetSendInitialMetadata()->emplace("authorization", "Bearer " + token_);
    }
    batch->Proceed();
  }

 private:
  std::string token_;
};

bool IsLoopback(const std::string& address) {
  const size_t colon = address.rfind(':');
  if (colon == std::string::npos) return false;
  const std::string host = address.substr(0, colon);
  in_addr parsed{};
  const bool is_ipv4 = inet_pton(AF_INET, host.c_str(), &parsed) == 1;
  return host == "localhost" || host == "[::1]" || (is_ipv4 && ntohl(parsed.s_addr) >> 24 == IN_LOOPBACKNET);
}

std::string ReadPem(const std::string& path) {
  if (path.empty()) return "";
  std::ostringstream text;
  // To gRPC, an empty authority would mean the system's.
  if (!(text << std::ifstream(path).rdbuf())) throw Invalid("INVALID_OPTION", "cannot read " + path);
  return text.str();
}

std::shared_ptr<grpc::ChannelCredentials> Credentials(const std::optional<Tls>& tls) {
  if (!tls) return grpc::InsecureChannelCredentials();
  if (tls->certificate.empty() != tls->key.empty()) {
    throw Invalid("INVALID_OPTION", "a client certificate and its key go together");
  }
  return grpc::SslCredentials({ReadPem(tls->ca), ReadPem(tls->key), ReadPem(tls->certificate)});
}

std::string Trailer(const grpc::ClientContext& context, const char* name) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto found = trailers.find(name);
  return found == trailers.end() ? "" : std::string(found->second.data(), found->second.size());
}

}  // namespace

std::string CodeName(grpc::StatusCode code) {
  static constexpr std::array kNames{
      "OK",        "CANCELLED",      "UNKNOWN",           "INVALID_ARGUMENT",   "DEADLINE_EXCEEDED",
      "NOT_FOUND", "ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION",
      "ABORTED",   "OUT_OF_RANGE",   "UNIMPLEMENTED",     "INTERNAL",           "UNAVAILABLE",
      "DATA_LOSS", "UNAUTHENTICATED"};
  return static_cast<size_t>(code) < kNames.size() ? kNames[code] : "UNKNOWN";
}

Deadline After(Timeout timeout) {
  // Timeout::max() would overflow the clock.
  return std::chrono::system_clock::now() + std::min<Timeout>(timeout, std::chrono::hours(24 * 1000));
}

Connection::Connection(const std::string& address, const ClientOptions& options)
    : address_(address), retries_(options.retries) {
  const bool local = IsLoopback(address);
  std::vector<std::unique_ptr<hooks::ClientInterceptorFactoryInterface>> interceptors;
  if (const std::string& token = options.token; !token.empty()) {
    if (!std::all_of(token.begin(), token.end(), [](char letter) { return '!' <= letter && letter <= '~'; })) {
      throw Invalid("INVALID_OPTION", "the token must be printable ASCII, with no space or line break");
    }
    if (!options.tls && !local) {
      throw Invalid("INVALID_OPTION", "a token for " + address + " would travel in the clear; turn on TLS");
    }
    interceptors.push_back(std::make_unique<Bearer>(token));
  }
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // gRPC's own back-off grows to two minutes, long after a restarted server is back.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // A proxy named in the environment would carry the token off this machine.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, local ? 0 : 1);
  channel_ =
      hooks::CreateCustomChannelWithInterceptors(address, Credentials(options.tls), arguments, std::move(interceptors));
}

void Connection::Reconnect(Deadline deadline) const {
  if (channel_->GetState(false) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
    channel_->WaitForConnected(std::min(deadline, After(Timeout(100))));
  }
}

void Connection::Check(const grpc::Status& status, const grpc::ClientContext& context) const {
  if (status.ok()) return;
  // A stopping gRPC server cancels, in these words, the calls that it had not yet begun.
  const bool dropped = status.error_code() == grpc::StatusCode::CANCELLED && status.error_message() == "CANCELLED";
  const grpc::StatusCode code = dropped ? grpc::StatusCode::UNAVAILABLE : status.error_code();
  const std::string reason = Trailer(context, "betahat-reason");
  std::string message = status.error_message();
  if (reason.empty() && code == grpc::StatusCode::UNAVAILABLE) {
    message = "cannot reach a betahat server at " + address_ + " (" + message + ")";
  }
  throw Error(code, reason.empty() ? CodeName(code) : reason, message, Trailer(context, "x-request-id"));
}

bool Connection::PauseBeforeRetry(int tried, Deadline deadline) const {
  std::random_device random;
  const int usual = std::min(100 << std::min(tried, 4), 1000);
  const Timeout pause(std::uniform_int_distribution(usual * 4 / 5, usual * 6 / 5)(random));
  if (tried >= retries_ || After(pause) > deadline) return false;
  std::this_thread::sleep_for(pause);
  return true;
}

}  // namespace betahat
