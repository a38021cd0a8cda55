#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace gpuslice {

/// The number, for a user without a name.
std::string user_name(uid_t user);
/// A name or a number. Throws if there is no such name.
uid_t parse_user(std::string_view text);
/// For root: takes on the user's IDs and groups for good, and the variables that say who and where they are.
void become_user(uid_t user);
/// The name and the number of each group that the user is in.
std::vector<std::string> groups_of(uid_t user);

}  // namespace gpuslice
