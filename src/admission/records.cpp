#include "admission/records.h"

#include <sys/mman.h>
#include <sys/random.h>

#include "base/error.h"
#include "state/ledger.h"

namespace gpuslice::admission {

Record new_record(const std::string& name, SliceKind kind) {
  Record record{.started = Clock::now(), .kind = kind};
  if (getentropy(&record.id, sizeof record.id) != 0) throw system_error("choose", "an ID for the slice");
  set_name(record, name);
  return record;
}

void set_name(Record& record, const std::string& name) {
  decltype(record.name_bytes) bytes{};
  name.copy(bytes.data(), kMaxNameLength);
  record.name_bytes = bytes;
}

File create_slice(const SliceDir& dir, const Record& record) {
  make_directory(dir.path(), 0755);
  make_directory(dir.lib(), 0755);
  Ledger::create(dir.ledger());
  File::create(dir.record(), bytes_of(record), sizeof record);
  File hold = dir.join(File::open(dir.membership_file(), O_RDONLY));
  if (!hold) throw system_error("lock", dir.membership_file());
  return hold;
}

Mapping edit_record(const SliceDir& dir) {
  return {File::open(dir.record(), O_RDWR), sizeof(Record), PROT_READ | PROT_WRITE};
}

}  // namespace gpuslice::admission
