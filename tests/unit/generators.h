#pragma once

#include <rapidcheck.h>

namespace gpuslice::testing {

template <class T>
T between(T least, T most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<T>(least, static_cast<T>(most + 1)));
}

}  // namespace gpuslice::testing
