#include "heddle/launch/board/packed_fault.h"

#include "heddle/core/channel.h"

namespace heddle::launch {

std::string PackFault(const job::Fault& fault) {
  std::vector<std::string> ranks;
  for (const int rank : fault.ranks) ranks.push_back(std::to_string(rank));
  return PackFields(
      {std::string(Name(fault.kind)), PackFields(ranks), PackFields(fault.sites), fault.message});
}

job::Fault UnpackFault(std::string_view packed) {
  const std::vector<std::string> fields = UnpackFields(packed).value();
  job::Fault fault{.kind = job::ParseFaultKind(fields.at(0)),
                   .sites = UnpackFields(fields.at(2)).value(),
                   .message = fields.at(3)};
  const std::vector<std::string> ranks = UnpackFields(fields.at(1)).value();
  for (const std::string& rank : ranks) fault.ranks.push_back(std::stoi(rank));
  return fault;
}

}  // namespace heddle::launch
