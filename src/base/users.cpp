#include "base/users.h"

#include <grp.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <charconv>

#include "base/error.h"
#include "base/text.h"

namespace gpuslice {

std::string user_name(uid_t user) {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> room{};
  getpwuid_r(user, &entry, room.data(), room.size(), &found);
  return found != nullptr ? found->pw_name : std::to_string(user);
}

uid_t parse_user(std::string_view text) {
  text = trim(text);
  for (const std::string& name : {std::string(text), lower(text)}) {
    if (const passwd* entry = getpwnam(name.c_str())) return entry->pw_uid;
  }
  uid_t number = 0;
  const auto [end, failure] = std::from_chars(text.begin(), text.end(), number);
  if (failure != std::errc{} || end != text.end()) throw Error("there is no such user");
  return number;
}

void become_user(uid_t user) {
  if (user == geteuid()) return;
  if (geteuid() != 0) throw Error("only root can act as another user");
  const passwd* entry = getpwuid(user);
  const std::string name = entry != nullptr ? entry->pw_name : std::to_string(user);
  const gid_t group = entry != nullptr ? entry->pw_gid : user;
  setenv("HOME", entry != nullptr ? entry->pw_dir : "/", 1);
  for (const char* variable : {"USER", "LOGNAME"}) setenv(variable, name.c_str(), 1);
  for (const char* variable :
       {"XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR", "XDG_STATE_HOME"})
    unsetenv(variable);
  if (initgroups(name.c_str(), group) != 0 || setgid(group) != 0 || setuid(user) != 0)
    throw system_error("become", printable(name));
  prctl(PR_SET_DUMPABLE, 1);  // or else /proc/self would stay root's
}

std::vector<std::string> groups_of(uid_t user) {
  constexpr int kMost = 65536;
  std::vector<gid_t> ids(kMost);
  int count = 0;
  if (const passwd* entry = getpwuid(user)) {
    count = kMost;
    getgrouplist(entry->pw_name, entry->pw_gid, ids.data(), &count);
  } else if (user == geteuid()) {
    count = std::max(getgroups(kMost - 1, ids.data()), 0);
    ids[count++] = getegid();
  }
  std::vector<std::string> names;
  for (int i = 0; i < std::min(count, kMost); ++i) {
    names.push_back(std::to_string(ids[i]));
    if (const group* entry = getgrgid(ids[i])) names.emplace_back(entry->gr_name);
  }
  return names;
}

}  // namespace gpuslice
