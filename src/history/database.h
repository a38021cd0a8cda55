// SQLite, with errors as exceptions.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/clock.h"

struct sqlite3;
struct sqlite3_stmt;

namespace gpuslice::history {

using Parameter = std::variant<std::nullptr_t, int64_t, std::string_view>;

class Rows {
 public:
  /// Moves to the first row, or the next.
  bool next();
  [[nodiscard]] bool is_null(int column) const;
  [[nodiscard]] int64_t number(int column) const;
  [[nodiscard]] std::string text(int column) const;

 private:
  friend class Database;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_{nullptr, nullptr};
};

class Database {
 public:
  /// It waits `patience` for another's lock. Read-only, it may be another user's file: nothing in it is run, and it is
  /// read for no longer than that either.
  Database(const std::string& path, bool writable, Duration patience);

  /// `parameters` must outlive the result.
  Rows query(std::string_view sql, const std::vector<Parameter>& parameters = {});
  void run(std::string_view sql, const std::vector<Parameter>& parameters = {});
  [[nodiscard]] int64_t version();

 private:
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
  std::unique_ptr<Time> deadline_;
};

}  // namespace gpuslice::history
