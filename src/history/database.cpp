#include "history/database.h"

#include <sqlite3.h>

#include "base/error.h"

namespace gpuslice::history {
namespace {

constexpr int kLongestValue = 1 << 20;
constexpr int kStepsBetweenLooks = 100'000;

}  // namespace

bool Rows::next() {
  const int status = sqlite3_step(statement_.get());
  if (status != SQLITE_ROW && status != SQLITE_DONE)
    throw Error("{}", sqlite3_errmsg(sqlite3_db_handle(statement_.get())));
  return status == SQLITE_ROW;
}

bool Rows::is_null(int column) const { return sqlite3_column_type(statement_.get(), column) == SQLITE_NULL; }

int64_t Rows::number(int column) const { return sqlite3_column_int64(statement_.get(), column); }

std::string Rows::text(int column) const {
  const auto* start = reinterpret_cast<const char*>(sqlite3_column_text(statement_.get(), column));
  return start != nullptr ? std::string(start, sqlite3_column_bytes(statement_.get(), column)) : "";
}

Database::Database(const std::string& path, bool writable, Duration patience)
    : handle_(nullptr, sqlite3_close), deadline_(std::make_unique<Time>(Clock::now() + patience)) {
  sqlite3* handle = nullptr;
  const int status = sqlite3_open_v2(
      path.c_str(), &handle, (writable ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY) | SQLITE_OPEN_NOMUTEX, nullptr);
  handle_.reset(handle);
  if (status != SQLITE_OK) throw Error("{}", sqlite3_errstr(status));
  sqlite3_busy_timeout(handle, static_cast<int>(patience / 1ms));
  if (writable) return;
  for (const int feature : {SQLITE_DBCONFIG_TRUSTED_SCHEMA, SQLITE_DBCONFIG_ENABLE_VIEW})
    sqlite3_db_config(handle, feature, 0, nullptr);
  sqlite3_limit(handle, SQLITE_LIMIT_LENGTH, kLongestValue);
  const auto is_late = [](void* deadline) { return Clock::now() > *static_cast<Time*>(deadline) ? 1 : 0; };
  sqlite3_progress_handler(handle, kStepsBetweenLooks, is_late, deadline_.get());
}

Rows Database::query(std::string_view sql, const std::vector<Parameter>& parameters) {
  sqlite3_stmt* statement = nullptr;
  if (sqlite3_prepare_v2(handle_.get(), sql.data(), static_cast<int>(sql.size()), &statement, nullptr) != SQLITE_OK)
    throw Error("{}", sqlite3_errmsg(handle_.get()));
  Rows rows;
  rows.statement_ = {statement, sqlite3_finalize};
  int place = 0;
  for (const Parameter& parameter : parameters) {
    ++place;
    if (const auto* number = std::get_if<int64_t>(&parameter)) sqlite3_bind_int64(statement, place, *number);
    if (const auto* text = std::get_if<std::string_view>(&parameter))
      sqlite3_bind_text(statement, place, text->data(), static_cast<int>(text->size()), SQLITE_STATIC);
  }
  return rows;
}

void Database::run(std::string_view sql, const std::vector<Parameter>& parameters) { query(sql, parameters).next(); }

int64_t Database::version() {
  Rows rows = query("PRAGMA user_version");
  return rows.next() ? rows.number(0) : 0;
}

}  // namespace gpuslice::history
