#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "betahat/table.h"
#include "betahat/v1/prediction.pb.h"

namespace betahat {

// The server's verdict on a row. An extrapolated one is served, but the training data does not vouch for it.
enum class Status { kRefused, kExtrapolated, kOk };

// The answer to one row. Asking a refused row for a value throws, with the reason ROW_REFUSED.
class Row {
 public:
  Status status() const;
  // Why the status is not kOk.
  std::string reason() const { return Cell("reason"); }
  // The row's value in a column such as `mean`.
  double number(const std::string& name) const;
  // The row's value in a column such as `label`.
  std::string text(const std::string& name) const;

 private:
  friend class Prediction;
  Row(std::shared_ptr<const Table> table, size_t index) : table_(std::move(table)), index_(index) {}
  std::string Cell(const std::string& name) const { return table_->texts(name)[index_].value_or(""); }
  void CheckServed() const;

  std::shared_ptr<const Table> table_;
  size_t index_;
};

// A row of answers for each row sent, and the version that made them.
class Prediction {
 public:
  // Checks that the responses answer this many rows and, unless `pinned` is empty, have that digest.
  Prediction(const std::vector<v1::PredictResponse>& responses, size_t rows, const std::string& pinned);

  const std::string& ref() const { return ref_; }
  const std::string& digest() const { return digest_; }
  // Of two classes, the one whose probability is `mean`.
  const std::string& event() const { return event_; }
  size_t size() const { return table_->size(); }
  Row row(size_t index) const;
  // The same answers by column. A refused row's numbers are NaN.
  const Table& table() const { return *table_; }

 private:
  std::string ref_, digest_, event_;
  std::shared_ptr<const Table> table_;
};

}  // namespace betahat
