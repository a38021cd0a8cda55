#include "base/units.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>

#include "base/device.h"
#include "base/error.h"
#include "state/environment.h"

namespace gpuslice {
namespace {

RC_GTEST_PROP(Units, EverySpellingOfASizeIsBinary, ()) {
  const auto count = *rc::gen::inRange<uint64_t>(1, 8000);
  const auto power = *rc::gen::inRange(0, 4);
  const std::string text = fmt::format("{}{}{}{}", count, *rc::gen::element<std::string>("", " ", ".0", "."),
                                       (*rc::gen::element<std::string>("kmgt", "KMGT"))[power],
                                       *rc::gen::element<std::string>("", "b", "B", "i", "iB", "IB"));
  RC_ASSERT(parse_size(text).count == count << (10 * (power + 1)));
}

RC_GTEST_PROP(Units, AnyTextIsAPositiveValueOrAnError, ()) {
  const auto text = *rc::gen::container<std::string>(rc::gen::elementOf(std::string("0019..,-%gGiB \xff")));
  try {
    RC_ASSERT(resolve(parse_memory(text), {kMiB}).count > 0U);
  } catch (const Error& error) {
    RC_ASSERT(!std::string(error.what()).empty());
  }
}

RC_GTEST_PROP(Units, ASplitIsTheFloorOfTheExactQuotient, ()) {
  const auto mib = *rc::gen::inRange<uint64_t>(1, 200'000);
  const auto hundredths = *rc::gen::inRange<uint64_t>(1, 500);
  const auto parts = *rc::gen::inRange<uint32_t>(1, 100);
  const Fraction scaling = parse_scaling(fmt::format("{}.{:02}", hundredths / 100, hundredths % 100));
  RC_ASSERT(split_memory({mib * kMiB + 5}, scaling, parts).count == mib * hundredths / (100 * uint64_t{parts}) * kMiB);
}

TEST(Units, SizesThatCannotBeHeldAreRefused) {
  EXPECT_THROW(parse_size("8192P"), Error);
  EXPECT_THROW(parse_size("0.5B"), Error);
  EXPECT_EQ(Bytes{UINT64_MAX} + Bytes{1}, Bytes{UINT64_MAX});
  EXPECT_EQ(Bytes{1} - Bytes{2}, Bytes{});
}

TEST(Devices, IdsMadeFromDescriptionsNeverChange) {
  EXPECT_EQ(to_string(Uuid::from_description("a")).substr(0, 18), "8cec0186-4cdc-63af");  // FNV-1a's published value
}

using Entries = std::vector<std::string>;

template <class Change>
Entries changed(const Entries& given, Change change) {
  Entries entries(given.begin(), given.end());
  std::vector<char*> pointers(entries.size() + 1);
  std::ranges::transform(entries, pointers.begin(), [](std::string& entry) { return entry.data(); });
  std::vector<char*> room;
  Entries result;
  for (char** entry = change(pointers.data(), room); *entry != nullptr; ++entry) result.emplace_back(*entry);
  return result;
}

Entries confined(const Entries& entries, std::string_view lib = "/c/guests.2") {
  return changed(entries, [&](char** environment, std::vector<char*>& room) {
    const Confinement confinement{"/s/slice.2", lib, "trail", 123456};
    room.resize(confined_size(environment, confinement));
    return confine(environment, confinement, room);
  });
}

Entries revealed(const Entries& entries) {
  return changed(entries,
                 [](char** environment, std::vector<char*>&) { return reveal_devices(environment), environment; });
}

TEST(Environment, KeepsTheProgramsEntriesAndDropsOtherSlices) {
  const Entries expected{"LD_PRELOAD=a.so:b.so:/c/guests.2/libgpuslice.so",
                         "LD_LIBRARY_PATH=/c/guests.2:/x::/y",
                         "OPENCL_LAYERS=/c/guests.2/libgpuslice-opencl.so",
                         "HSA_TOOLS_LIB=/c/guests.2/libgpuslice-hsa.so",
                         "ASAN_OPTIONS=verify_asan_link_order=0:x=1",
                         "GPUSLICE_SLICE=/s/slice.2",
                         "GPUSLICE_FILES=trail",
                         "CUDA_VISIBLE_DEVICES=1,0",
                         "A=b"};
  EXPECT_EQ(revealed(confined({"A=b", "LD_PRELOAD=a.so /s/slice.1/lib/libgpuslice.so:b.so", "ASAN_OPTIONS=x=1",
                               "CUDA_VISIBLE_DEVICES=1,0", "LD_LIBRARY_PATH=/x::/s/slice.1/lib:/c/guests.1:/y",
                               "GPUSLICE_HOLD_FD=3", "GPUSLICE_SLICE=/s/slice.1"})),
            expected);
}

TEST(Environment, NamesNoGuestThatIsLostAndStillHidesTheDevices) {
  const Entries entries = confined(confined({"CUDA_VISIBLE_DEVICES=0"}), "");
  EXPECT_EQ(entries.front(), "LD_PRELOAD=");
  EXPECT_EQ(std::ranges::count(entries, "CUDA_VISIBLE_DEVICES=" + std::string(kHidden)), 1);
}

RC_GTEST_PROP(Environment, ConfiningTwiceChangesNothing, ()) {
  const auto list = rc::gen::container<std::string>(rc::gen::elementOf(std::string("ab/:= ")));
  const Entries once = confined({"LD_PRELOAD=x" + *list, "LD_LIBRARY_PATH=x" + *list, "OPENCL_LAYERS=x" + *list,
                                 "OCL_ICD_VENDORS=" + *list, "ASAN_OPTIONS=" + *list});
  RC_ASSERT(confined(once) == once);
  RC_ASSERT(confined(revealed(once)) == once);
}

}  // namespace
}  // namespace gpuslice
