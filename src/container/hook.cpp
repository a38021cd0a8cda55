// A CDI createContainer hook. It stops a container whose programs would run outside their slice.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "devices/opencl/layer_support.h"
#include "state/slice_dir.h"

namespace gpuslice::container {
namespace {

namespace fs = std::filesystem;

void enter_image() {
  const fs::path bundle = nlohmann::json::parse(std::cin).at("bundle").get<std::string>();
  const fs::path root =
      bundle / nlohmann::json::parse(std::ifstream(bundle / "config.json")).at("root").at("path").get<std::string>();
  // So that the image's absolute links lead into the image.
  if (chroot(root.c_str()) != 0 || chdir("/") != 0) throw system_error("enter", root.string());
}

void check_image() {
  const auto is_slice = [](const fs::directory_entry& entry) {
    return SliceDir::at(entry.path().string()).has_value();
  };
  if (std::count_if(fs::directory_iterator(kContainerStateDir), {}, is_slice) > 1)
    throw Error(
        "this container has several gpuslice claims, and can be in only one slice; put the requests in one claim");

  for (const char* libc : {"/lib/x86_64-linux-gnu/libc.so.6", "/usr/lib/x86_64-linux-gnu/libc.so.6", "/lib64/libc.so.6",
                           "/usr/lib64/libc.so.6", "/usr/lib/libc.so.6"}) {
    if (!fs::exists(libc)) continue;
    if (devices::library_mentions(libc, "GLIBC_2.28")) return;
    throw Error(
        "this image's glibc is older than 2.28, so its programs cannot be held to their slice; use a newer image");
  }
  // An image with no dynamic loader at all cannot load a driver either.
  if (fs::exists(fs::symlink_status("/lib/ld-musl-x86_64.so.1")))
    throw Error(
        "this image uses musl, so its programs cannot be held to their slice; use an image with glibc 2.28 or later");
}

}  // namespace
}  // namespace gpuslice::container

int main() {
  try {
    gpuslice::container::enter_image();
    gpuslice::container::check_image();
    return 0;
  } catch (const std::exception& error) {
    gpuslice::say(error.what());
    return 1;
  }
}
