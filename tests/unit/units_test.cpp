#include "base/units.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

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

std::vector<std::string> confined(std::vector<std::string> entries, const std::string& lib) {
  std::vector<char*> pointers(entries.size() + 1);
  std::transform(entries.begin(), entries.end(), pointers.begin(), [](std::string& entry) { return entry.data(); });
  std::vector<char*> room(confined_size(pointers.data(), lib));
  std::vector<std::string> result;
  for (char** entry = confine(pointers.data(), lib, 123456, room); *entry != nullptr; ++entry)
    result.emplace_back(*entry);
  return result;
}

TEST(Environment, KeepsTheProgramsEntriesAndDropsOtherSlices) {
  const std::vector<std::string> expected{"LD_PRELOAD=a.so:b.so:/s/slice.2/lib/libgpuslice.so",
                                          "LD_LIBRARY_PATH=/s/slice.2/lib:/x::/y",
                                          "OPENCL_LAYERS=/s/slice.2/lib/libgpuslice-opencl.so",
                                          "HSA_TOOLS_LIB=/s/slice.2/lib/libgpuslice-hsa.so",
                                          "GPUSLICE_HOLD_FD=123456",
                                          "A=b"};
  EXPECT_EQ(confined({"A=b", "LD_PRELOAD=a.so /s/slice.1/lib/libgpuslice.so:b.so",
                      "LD_LIBRARY_PATH=/x::/s/slice.1/lib:/y", "GPUSLICE_HOLD_FD=3"},
                     "/s/slice.2/lib"),
            expected);
}

RC_GTEST_PROP(Environment, ConfiningTwiceChangesNothing, ()) {
  const auto list = rc::gen::container<std::string>(rc::gen::elementOf(std::string("ab/: ")));
  const auto once =
      confined({"LD_PRELOAD=x" + *list, "LD_LIBRARY_PATH=x" + *list, "OPENCL_LAYERS=x" + *list}, "/s/slice.1/lib");
  RC_ASSERT(confined(once, "/s/slice.1/lib") == once);
}

}  // namespace
}  // namespace gpuslice
