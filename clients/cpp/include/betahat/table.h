#pragma once

#include <cstddef>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "betahat/v1/table.pb.h"

namespace betahat {

// NaN is a missing number.
using Numbers = std::vector<double>;
using Texts = std::vector<std::optional<std::string>>;
using Booleans = std::vector<std::optional<bool>>;

// A column with several numbers in each row, such as a spectrum.
struct Block {
  // Equally long. An empty row is missing.
  std::vector<Numbers> rows;
  // Where each position lies, such as its wavelength. It may be empty.
  Numbers axis{};
};

// The values of one column, made from any of these vectors.
class Column {
 public:
  Column(Numbers numbers) : width_(1), numbers_(std::move(numbers)) {}
  Column(Texts texts) : texts_(std::move(texts)) {}
  Column(const std::vector<std::string>& texts) : texts_(texts.begin(), texts.end()) {}
  Column(const Booleans& booleans);
  Column(const std::vector<bool>& booleans) : Column(Booleans(booleans.begin(), booleans.end())) {}
  Column(const Block& block);
  Column(const std::vector<Numbers>& rows) : Column(Block{rows}) {}

  size_t size() const { return width_ ? numbers_.size() / width_ : texts_.size(); }

 private:
  friend class Table;
  static Column Decode(const v1::Column& message);

  size_t width_ = 0;  // 0 for text
  Numbers numbers_, axis_;
  Texts texts_;
};

// Named columns of equal length: Table{{"dose", Numbers{1, 2}}, {"sex", Texts{"f", std::nullopt}}}.
class Table {
 public:
  Table() = default;
  Table(std::initializer_list<std::pair<std::string, Column>> columns) {
    for (const auto& [name, values] : columns) Add(name, values);
  }
  template <typename Values>
  Table(const std::map<std::string, Values>& columns) {
    for (const auto& [name, values] : columns) Add(name, values);
  }

  // Reads a table from its chunks, in the plain form or the packed.
  static Table Decode(const std::vector<const v1::Table*>& chunks);

  Table& Add(const std::string& name, Column values);

  // The number of rows.
  size_t size() const { return names_.empty() ? 0 : columns_.at(names_.front()).size(); }
  const std::vector<std::string>& names() const { return names_; }
  bool is_text(const std::string& name) const;
  // A number that does not exist is NaN. A block comes row after row.
  const Numbers& numbers(const std::string& name) const;
  const Texts& texts(const std::string& name) const;

  // At least one run of rows, each of about 2 MiB at most: its first row, and the one after its last.
  std::vector<std::pair<size_t, size_t>> Chunks() const;
  v1::Table Encode(std::pair<size_t, size_t> chunk) const;

 private:
  const Column& Find(const std::string& name, bool suits, const std::string& kind) const;
  void Extend(const std::string& name, Column part);

  std::vector<std::string> names_;
  std::map<std::string, Column> columns_;
};

// What a fit or a path found.
class Report {
 public:
  // Reads a report whose parts have been merged.
  explicit Report(const v1::Report& message);

  // Constant, because [] would answer an unknown name with 0. Use at().
  const std::map<std::string, double>& stats() const { return stats_; }
  const std::map<std::string, Table>& tables() const { return tables_; }
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  std::map<std::string, double> stats_;
  std::map<std::string, Table> tables_;
  std::vector<std::string> notes_;
};

}  // namespace betahat
