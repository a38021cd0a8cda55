#include "admission/claim.h"

#include <algorithm>
#include <thread>

#include "admission/posting.h"
#include "base/error.h"

namespace gpuslice::admission {
namespace {

/// It doubles each time that it lapses, for a machine that is very busy.
constexpr Duration kFirstLease = 250ms;

/// At random, so that rivals part.
void give_way() { std::this_thread::sleep_for(200us + 1us * (random_id() % 2000)); }

bool is_same(const std::optional<Record>& decided, const Record& claimed) {
  if (!decided || decided->name_bytes != claimed.name_bytes || decided->device_count != claimed.device_count)
    return false;
  for (size_t i = 0; i < claimed.device_count; ++i) {
    if (decided->devices()[i].device.uuid != claimed.devices()[i].device.uuid ||
        decided->first_pairs[i].get() != claimed.first_pairs[i].get())
      return false;
  }
  return true;
}

enum class Result { kGranted, kWithdrawn, kLapsed };

Result claim(const Transaction& transaction, Survey& survey, Record record, Duration lease) {
  record.started = Clock::now();
  const struct {
    ClaimHead head;
    Record record;
  } contents{{.lapses_at = record.started + lease, .parent = transaction.parent}, record};
  const Posting posting(survey.state_dir(), kClaimPrefix, bytes_of(contents));
  const auto lapsed = [&] { return Clock::now() >= contents.head.lapses_at; };

  for (;; give_way()) {
    survey.update(record.id);
    if (lapsed()) return Result::kLapsed;
    if (is_same(transaction.decide(survey.with_claims(), &record), record)) break;
    // A later claim that is in the way will see this one, and be withdrawn; or it has not, and will be granted.
    if (!is_same(transaction.decide(survey.with_claims_before(record), &record), record)) return Result::kWithdrawn;
  }
  try {
    transaction.commit(record);
    if (survey.own_slice() != 0 || transaction.parent != 0) survey.mark_change();
    if (!lapsed()) return Result::kGranted;
  } catch (const Error&) {
    transaction.undo();
    if (!lapsed()) throw;
    return Result::kLapsed;
  }
  transaction.undo();
  return Result::kLapsed;
}

}  // namespace

bool settle(Survey survey, const Transaction& transaction) {
  survey.sweep();
  Duration lease = kFirstLease;
  for (bool fresh = true;;) {
    if (const std::optional<Record> decided = transaction.decide(survey.with_claims(), nullptr)) {
      const Result result = claim(transaction, survey, *decided, lease);
      if (result == Result::kGranted) return true;
      if (result == Result::kLapsed) lease = std::min(2 * lease, ClaimHead::kLongest);
    } else if (survey.with_claims().size() == survey.slices().size() || !transaction.decide(survey.slices(), nullptr)) {
      if (fresh) return false;
      survey = Survey(survey.state_dir(), survey.own_slice());  // what stands in the way may have ended
      fresh = true;
      continue;
    }
    give_way();
    survey.update();
    fresh = false;
  }
}

}  // namespace gpuslice::admission
