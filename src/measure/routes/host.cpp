// The host's own memory, and one of its threads.
#include <algorithm>
#include <cstring>

#include "base/host_memory.h"
#include "measure/route.h"

namespace gpuslice::measure {
namespace {

struct HostBuffer final : Buffer {
  explicit HostBuffer(size_t size) : words(size / sizeof(Word) + 1) {}
  std::byte* at(size_t offset) { return reinterpret_cast<std::byte*>(words.data()) + offset; }
  void put(size_t offset, std::span<const std::byte> bytes) override { std::ranges::copy(bytes, at(offset)); }
  void get(size_t offset, std::span<std::byte> bytes) override { std::copy_n(at(offset), bytes.size(), bytes.begin()); }

  std::vector<Word> words;
};

std::span<Word> words_of(Buffer* buffer, size_t size) {
  return {static_cast<HostBuffer*>(buffer)->words.data(), size / sizeof(Word)};
}

void run_once(const Job& job) {
  Word sum{};
  if (job.kind == Job::kCopy) std::memcpy(words_of(job.to, 0).data(), words_of(job.from, 0).data(), job.size);
  if (job.kind == Job::kWrite) std::ranges::fill(words_of(job.to, job.size), Word(job.value));
  if (job.kind == Job::kRead) {
    for (const Word& word : words_of(job.from, job.size)) {
      sum = {sum[0] ^ word[0], sum[1] ^ word[1], sum[2] ^ word[2], sum[3] ^ word[3]};
    }
  }
  asm volatile("" : : "m"(sum) : "memory");  // or the compiler drops the work
}

class HostRoute final : public Route {
 public:
  [[nodiscard]] Link link(Place /*device*/, Place /*pool*/) const override { return {Access::kDirect}; }

  Room room(Place /*device*/) override {
    const Bytes free = available_host_memory();
    return {free, free};
  }

  std::unique_ptr<Buffer> allocate(Place /*pool*/, Place /*user*/, size_t size) override {
    return std::make_unique<HostBuffer>(size);
  }

  std::optional<Duration> run(std::span<const Job> jobs, size_t repeats) override {
    for (size_t i = 0; i < repeats; ++i) std::ranges::for_each(jobs, run_once);
    return std::nullopt;
  }
};

}  // namespace

std::unique_ptr<Route> host_route() { return std::make_unique<HostRoute>(); }

}  // namespace gpuslice::measure
