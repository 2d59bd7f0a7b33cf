#include "betahat/table.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "errors.h"

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Packed columns are copied as they lie in memory, which needs a little-endian machine."
#endif

namespace betahat {
namespace {

constexpr uint64_t kChunkBytes = 2 << 20;
// An answer can be much wider than its question.
constexpr uint64_t kChunkRows = 1 << 15;
constexpr double kMissing = std::numeric_limits<double>::quiet_NaN();

template <typename T>
void Pack(const T* values, size_t count, std::string* bytes) {
  bytes->append(reinterpret_cast<const char*>(values), count * sizeof(T));
}

template <typename T>
std::vector<T> Unpack(const std::string& bytes) {
  if (bytes.size() % sizeof(T) != 0) throw BadResponse("has a malformed column");
  std::vector<T> values(bytes.size() / sizeof(T));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

void EncodeTexts(const Texts& texts, size_t start, size_t end, v1::Column* message) {
  std::unordered_map<std::string_view, int32_t> positions;
  std::vector<int32_t> codes(end - start, -1);
  for (size_t row = start; row < end; ++row) {
    if (const auto& text = texts[row]) {
      const auto [found, is_new] = positions.try_emplace(*text, message->texts_size());
      if (is_new) message->add_texts(*text);
      codes[row - start] = found->second;
    }
  }
  Pack(codes.data(), codes.size(), message->mutable_packed_codes());
}

Texts DecodeTexts(const v1::Column& message) {
  if (message.packed_codes().empty()) return {message.texts().begin(), message.texts().end()};
  Texts texts;
  for (const int32_t code : Unpack<int32_t>(message.packed_codes())) {
    if (code >= message.texts_size()) throw BadResponse("has a malformed column");
    texts.push_back(code < 0 ? std::nullopt : std::optional(message.texts(code)));
  }
  return texts;
}

}  // namespace

Column::Column(const Booleans& booleans) {
  for (const auto& value : booleans) {
    texts_.push_back(value ? std::optional<std::string>(*value ? "true" : "false") : std::nullopt);
  }
}

Column::Column(const Block& block) : axis_(block.axis) {
  const auto first = std::find_if(block.rows.begin(), block.rows.end(), [](const auto& row) { return !row.empty(); });
  width_ = first != block.rows.end() ? first->size() : std::max<size_t>(axis_.size(), 1);
  numbers_.reserve(width_ * block.rows.size());
  for (const Numbers& row : block.rows) {
    if (row.empty()) {
      numbers_.insert(numbers_.end(), width_, kMissing);
    } else if (row.size() == width_) {
      numbers_.insert(numbers_.end(), row.begin(), row.end());
    } else {
      throw Invalid("INVALID_TABLE", "the rows of a block must be numbers, and equally many");
    }
  }
}

Column Column::Decode(const v1::Column& message) {
  Column column = message.booleans().empty() ? Column(DecodeTexts(message))
                                             : Column(Booleans(message.booleans().begin(), message.booleans().end()));
  if (column.texts_.empty()) {
    column.width_ = std::max<size_t>(message.width(), 1);
    column.axis_.assign(message.axis().begin(), message.axis().end());
    column.numbers_ = Unpack<double>(message.packed_numbers());
    column.numbers_.insert(column.numbers_.end(), message.numbers().begin(), message.numbers().end());
  }
  for (const size_t row : message.nulls()) {
    if (row >= column.size()) throw BadResponse("has a malformed column");
    if (column.width_ == 0) column.texts_[row].reset();
    std::fill_n(column.numbers_.data() + row * column.width_, column.width_, kMissing);
  }
  return column;
}

Table Table::Decode(const std::vector<const v1::Table*>& chunks) {
  Table table;
  for (const v1::Table* chunk : chunks) {
    for (const v1::Column& message : chunk->columns()) {
      Column whole = Column::Decode(message);
      const double* start = whole.numbers_.data();
      for (const std::string& name : message.names()) {
        const double* end = start + whole.numbers_.size() / message.names_size();
        table.Extend(name, Numbers(start, end));
        start = end;
      }
      if (message.names().empty()) table.Extend(message.name(), std::move(whole));
    }
  }
  for (const auto& [name, column] : table.columns_) {
    if (column.size() != table.size()) throw BadResponse("has columns of unequal length");
  }
  return table;
}

void Table::Extend(const std::string& name, Column part) {
  const auto found = columns_.find(name);
  if (found == columns_.end()) {
    names_.push_back(name);
    columns_.emplace(name, std::move(part));
    return;
  }
  Column& whole = found->second;
  whole.numbers_.insert(whole.numbers_.end(), part.numbers_.begin(), part.numbers_.end());
  whole.texts_.insert(whole.texts_.end(), part.texts_.begin(), part.texts_.end());
}

Table& Table::Add(const std::string& name, Column values) {
  if (name.empty() || columns_.count(name) != 0) {
    throw Invalid("INVALID_TABLE", "a column needs a name of its own, not `" + name + "`");
  }
  if (!names_.empty() && values.size() != size()) {
    throw Invalid("INVALID_TABLE", "column `" + name + "` has " + std::to_string(values.size()) + " rows, but `" +
                                       names_.front() + "` has " + std::to_string(size()));
  }
  Extend(name, std::move(values));
  return *this;
}

bool Table::is_text(const std::string& name) const {
  const auto found = columns_.find(name);
  return found != columns_.end() && found->second.width_ == 0;
}

const Numbers& Table::numbers(const std::string& name) const { return Find(name, !is_text(name), "numeric").numbers_; }

const Texts& Table::texts(const std::string& name) const {
  // With no rows, the wire cannot tell text from numbers.
  return Find(name, is_text(name) || size() == 0, "text").texts_;
}

const Column& Table::Find(const std::string& name, bool suits, const std::string& kind) const {
  const auto found = columns_.find(name);
  if (!suits || found == columns_.end()) {
    throw Invalid("UNKNOWN_COLUMN", "there is no " + kind + " column `" + name + "`");
  }
  return found->second;
}

std::vector<std::pair<size_t, size_t>> Table::Chunks() const {
  if (names_.empty()) throw Invalid("INVALID_TABLE", "the data has no columns");
  uint64_t bytes = 0;
  for (const auto& [name, column] : columns_) {
    bytes += 8 * column.numbers_.size() + 4 * column.texts_.size();
    std::unordered_set<std::string_view> levels;
    for (const auto& text : column.texts_) bytes += text && levels.insert(*text).second ? text->size() : 0;
  }
  const size_t rows = size();
  const size_t step = std::clamp<uint64_t>(rows * kChunkBytes / std::max<uint64_t>(bytes, 1), 1, kChunkRows);
  std::vector<std::pair<size_t, size_t>> chunks;
  for (size_t start = 0; start < std::max<size_t>(rows, 1); start += step) {
    chunks.emplace_back(start, std::min(start + step, rows));
  }
  return chunks;
}

v1::Table Table::Encode(std::pair<size_t, size_t> chunk) const {
  const auto [start, end] = chunk;
  if (start > end || end > size()) throw Invalid("INVALID_TABLE", "the chunk lies outside the table");
  v1::Table table;
  v1::Column* message = nullptr;
  for (const std::string& name : names_) {
    const Column& column = columns_.at(name);
    // Neighbouring numeric columns share one message.
    const bool plain = column.width_ == 1 && column.axis_.empty();
    if (!plain || message == nullptr || message->names().empty()) message = table.add_columns();
    if (plain) {
      message->add_names(name);
    } else {
      message->set_name(name);
      message->set_width(static_cast<uint32_t>(column.width_));
      message->mutable_axis()->Add(column.axis_.begin(), column.axis_.end());
    }
    if (column.width_ == 0) {
      EncodeTexts(column.texts_, start, end, message);
    } else {
      Pack(column.numbers_.data() + start * column.width_, (end - start) * column.width_,
           message->mutable_packed_numbers());
    }
  }
  return table;
}

Report::Report(const v1::Report& message) : notes_(message.notes().begin(), message.notes().end()) {
  for (const v1::Stat& stat : message.stats()) stats_[stat.name()] = stat.value();
  std::map<std::string, std::vector<const v1::Table*>> chunks;
  for (const v1::NamedTable& part : message.tables()) chunks[part.name()].push_back(&part.table());
  for (const auto& [name, parts] : chunks) tables_[name] = Table::Decode(parts);
}

}  // namespace betahat
