#include "betahat/prediction.h"

#include "errors.h"

namespace betahat {

Status Row::status() const {
  const std::string status = Cell("status");
  if (status == "ok") return Status::kOk;
  return status == "extrapolated" ? Status::kExtrapolated : Status::kRefused;
}

double Row::number(const std::string& name) const {
  CheckServed();
  return table_->numbers(name)[index_];
}

std::string Row::text(const std::string& name) const {
  CheckServed();
  return Cell(name);
}

void Row::CheckServed() const {
  if (status() == Status::kRefused) {
    throw Error(grpc::StatusCode::FAILED_PRECONDITION, "ROW_REFUSED",
                "row " + std::to_string(index_ + 1) + " was refused: " + reason());
  }
}

Prediction::Prediction(const std::vector<v1::PredictResponse>& responses, size_t rows, const std::string& pinned)
    : ref_(responses.at(0).ref()), digest_(responses.at(0).digest()), event_(responses.at(0).event()) {
  std::vector<const v1::Table*> chunks;
  for (const v1::PredictResponse& response : responses) {
    if (!pinned.empty() && response.digest() != pinned) {
      throw BadResponse("comes from another version than the pinned one");
    }
    chunks.push_back(&response.predictions());
  }
  table_ = std::make_shared<Table>(Table::Decode(chunks));
  if (size() != rows || (rows > 0 && !(table_->is_text("status") && table_->is_text("reason")))) {
    throw BadResponse("lacks a status for each row");
  }
}

Row Prediction::row(size_t index) const {
  if (index >= size()) throw Error(grpc::StatusCode::OUT_OF_RANGE, "OUT_OF_RANGE", "the prediction has no such row");
  return {table_, index};
}

}  // namespace betahat
