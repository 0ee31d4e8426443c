#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace heddle::comm {

// What one member of a group is doing.
struct Attendance {
  int member;
  std::string call;  // Members agree if this is the same.
  std::string site;  // It may differ: the branches of an `if` can make the same call.
};

using MemberNamer = std::function<std::string(const std::vector<int>& members)>;

// A line for each call and site, with those who are there; the rarest first.
std::string ListCalls(const std::vector<Attendance>& group, const MemberNamer& name);

// The first member that makes the commonest call.
const Attendance& Commonest(const std::vector<Attendance>& group);

}  // namespace heddle::comm
