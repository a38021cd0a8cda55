#include "config/yaml_file.h"

#include <yaml-cpp/eventhandler.h>

#include <sstream>

#include "base/error.h"
#include "base/posix.h"
#include "base/text.h"

namespace gpuslice::config {
namespace {

struct Discard : YAML::EventHandler {
  using At = const YAML::Mark&;
  using Word = const std::string&;
  void OnDocumentStart(At /*at*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(At /*at*/, YAML::anchor_t /*anchor*/) override {}
  void OnAlias(At /*at*/, YAML::anchor_t /*anchor*/) override {}
  void OnScalar(At /*at*/, Word /*tag*/, YAML::anchor_t /*anchor*/, Word /*value*/) override {}
  void OnSequenceStart(At /*at*/, Word /*tag*/, YAML::anchor_t /*anchor*/,
                       YAML::EmitterStyle::value /*style*/) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(At /*at*/, Word /*tag*/, YAML::anchor_t /*anchor*/, YAML::EmitterStyle::value /*style*/) override {}
  void OnMapEnd() override {}
};

}  // namespace

YAML::Node load_yaml(const std::string& path) {
  const File file = File::try_follow(path.c_str(), O_RDONLY);
  if (!file) throw errno == EINVAL ? Error("is not an ordinary file") : system_error("read", "it");
  std::string text(kMaxFile + 1, '\0');
  text.resize(file.read(std::as_writable_bytes(std::span(text))));
  if (text.size() > kMaxFile) throw Error("is larger than {} bytes", kMaxFile);
  // Not LoadAll, which makes empty documents without end after a stray comma.
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  Discard discard;
  if (parser.HandleNextDocument(discard) && parser.HandleNextDocument(discard))
    throw Error("has more than one document, or something such as a comma after its end");
  YAML::Node root = YAML::Load(text);
  if (!root.IsMap() && !root.IsNull()) throw Error("must be lines of `key: value`");
  return root;
}

std::string plain_key(std::string_view key) {
  std::string letters = lower(trim(key));
  std::erase_if(letters, [](char c) { return c == '-' || c == '_'; });
  return letters;
}

}  // namespace gpuslice::config
