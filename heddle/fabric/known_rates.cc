#include "heddle/fabric/known_rates.h"

#include "heddle/core/text.h"

namespace heddle::fabric {
namespace {

// The cards that plug into PCIe have fewer links, or none.
bool IsHopperSxm(const std::string& model) {
  return Contains(model, "H100 80GB HBM3") || Contains(model, "H100 SXM") ||
         model.ends_with(" H200");
}

}  // namespace

bool IsGb200(const std::string& model) { return Contains(model, "GB200"); }

PortRates Gb200Rates(bool by_copy_engine, bool read) {
  if (by_copy_engine) return read ? PortRates{768, 1526, 659} : PortRates{775, 1542, 795};
  return read ? PortRates{786, 1347, 717} : PortRates{717, 1412, 718};
}

std::optional<double> KnownRate(const std::string& model, size_t gpus_in_node,
                                const Result& result) {
  const std::string& name = result.name;
  const bool by_copy_engine = name.ends_with("_ce") && !Contains(name, "localized");
  if (result.link != Link::kFabric || !(by_copy_engine || name.ends_with("_sm")) ||
      Contains(name, "_one_") || name.starts_with("one_to_all") ||
      name.starts_with("rack_to_rack") || !Contains(name, "device_to_device"))
    return std::nullopt;
  if (IsGb200(model)) {
    const PortRates rates = Gb200Rates(by_copy_engine, Contains(name, "read"));
    return result.both_ways    ? rates.both_ways
           : result.is_crowded ? rates.both_ways / 2
                               : rates.one_way;
  }
  // The low end of what healthy machines show. Boards of four have no switch, and reach less.
  if (IsHopperSxm(model) && gpus_in_node >= 8 && by_copy_engine && !result.both_ways &&
      !result.is_crowded)
    return 363;
  return std::nullopt;
}

std::optional<int> LinksOf(const std::string& model) {
  if (IsHopperSxm(model) || Contains(model, "B200") || Contains(model, "B300")) return 18;
  return Contains(model, "A100-SXM") ? std::optional(12) : std::nullopt;
}

}  // namespace heddle::fabric
