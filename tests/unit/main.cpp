#include <gtest/gtest.h>

#include <cstdlib>

int main(int argc, char** argv) {
  setenv("RC_PARAMS", "seed=1 max_success=40", 0);  // properties are seeded, unless the caller says otherwise
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
