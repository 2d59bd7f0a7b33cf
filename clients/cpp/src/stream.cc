#include <utility>
#include <vector>

#include "betahat/client.h"
#include "betahat/v1/prediction.grpc.pb.h"
#include "connection.h"
#include "errors.h"

namespace betahat {

// One PredictStream call. It is asynchronous only because the blocking API cannot give each read its own deadline.
class PredictStream::Call {
 public:
  explicit Call(const Connection& connection)
      : connection_(connection),
        stream_(v1::PredictionService::Stub(connection.channel()).PrepareAsyncPredictStream(&context_, &queue_)) {}

  ~Call() {
    context_.TryCancel();
    if (!finished_) Finish();
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
  }

  v1::PredictResponse Ask(const v1::PredictStreamRequest& request, Deadline deadline) {
    if (!std::exchange(started_, true)) {
      stream_->StartCall(this);
      Await(deadline);
    }
    stream_->Write(request, this);
    Await(deadline);
    v1::PredictStreamResponse reply;
    stream_->Read(&reply, this);
    Await(deadline);
    return std::move(*reply.mutable_response());
  }

 private:
  // Waits for the one operation in progress, and throws if the call has ended.
  void Await(Deadline deadline) {
    void* tag = nullptr;
    bool ok = false;
    if (queue_.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::TIMEOUT) {
      context_.TryCancel();
      queue_.Next(&tag, &ok);
      throw Error(grpc::StatusCode::DEADLINE_EXCEEDED, "DEADLINE_EXCEEDED", "the answer did not come in time");
    }
    if (!ok) {
      connection_.Check(Finish(), context_);
      throw BadResponse("ended early");
    }
  }

  grpc::Status Finish() {
    grpc::Status status;
    void* tag = nullptr;
    bool ok = false;
    finished_ = true;
    if (started_) {
      stream_->Finish(&status, this);
      queue_.Next(&tag, &ok);
    }
    return status;
  }

  const Connection& connection_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<v1::PredictStreamRequest, v1::PredictStreamResponse>> stream_;
  bool started_ = false, finished_ = false;
};

PredictStream::PredictStream(std::shared_ptr<const Connection> connection, v1::PredictRequest request, Timeout timeout)
    : connection_(std::move(connection)), request_(std::move(request)), timeout_(timeout) {}

PredictStream::PredictStream(PredictStream&&) noexcept = default;
PredictStream& PredictStream::operator=(PredictStream&&) noexcept = default;
PredictStream::~PredictStream() = default;

Prediction PredictStream::Predict(const Table& data) { return Exchange(data, After(timeout_)); }

Prediction PredictStream::Exchange(const Table& data, Deadline deadline) {
  const auto chunks = data.Chunks();
  connection_->Reconnect(deadline);
  // An exception ends the call, which keeps a late answer from passing for that of the next table.
  auto call = call_ ? std::move(call_) : std::make_unique<Call>(*connection_);
  std::vector<v1::PredictResponse> responses;
  for (const auto& chunk : chunks) {
    v1::PredictStreamRequest message;
    // The later chunks name no model, so the server keeps to the version that answered the first.
    if (responses.empty()) *message.mutable_request() = request_;
    *message.mutable_request()->mutable_rows() = data.Encode(chunk);
    responses.push_back(call->Ask(message, deadline));
  }
  call_ = std::move(call);
  return {responses, data.size(), request_.expected_digest()};
}

}  // namespace betahat
