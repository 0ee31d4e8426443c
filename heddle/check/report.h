// Public.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "heddle/core/shape.h"
#include "heddle/report/heatmap.h"
#include "heddle/report/ranges.h"
#include "heddle/report/style.h"

namespace heddle {

// The indices of one axis at which some element is bad.
struct BadAxis {
  std::string name;  // rank, batch, token, head or dim.
  int64_t size = 0;
  Ranges ranges;
};

struct BadElement {
  int rank = 0;
  Shape index;  // Along the axes after `rank`.
  double actual = 0;
  double expected = 0;
  double tolerance = 0;
};

// Where a result is bad, in global coordinates.
struct Region {
  // The values in `map` are errors over their tolerance, or one of these.
  static constexpr float kNotFinite = 1e30F;
  static constexpr float kUnwritten = 1e35F;

  std::vector<BadAxis> axes;  // The first is `rank`.
  int64_t count = 0;
  int64_t compared = 0;
  std::optional<BadElement> worst;
  Heatmap map;  // token x dim.
  // The same for each rank and head that has a bad element, up to kMostPanels of them.
  static constexpr size_t kMostPanels = 64;
  std::map<std::pair<int, int64_t>, Heatmap> panels;

  // No ranges if there is no such axis.
  Ranges Along(std::string_view axis) const;
};

struct Finding {
  std::string cause;    // A stable word; docs/check.md lists them.
  std::string summary;  // What was seen.
  std::string detail;   // Why the cause is named, or what is known without one.
  std::vector<std::pair<std::string, int64_t>> shape;
  std::string inputs;  // Their kind.
  Region bad;
  std::string rerun;                                            // A command that shows it again.
  std::vector<std::pair<std::string, int64_t>> smallest_shape;  // Of one rank; empty if not sought.
  bool only_when_sharded = false;
  std::string tensor;  // For `diff`, its name.
  std::string module;  // For `diff` of recordings, the one to blame.
};

struct CheckReport {
  std::string command = "check";
  // What was checked and how, as names and values: kernel, op, dtype, device and so on.
  std::vector<std::pair<std::string, std::string>> subject;
  std::vector<Finding> findings;
  int64_t trials = 0;
  // The largest error of a passing element, as a part of its tolerance.
  double closest_call = 0;
  std::vector<std::string> tried;
  std::vector<std::string> not_tried;

  // For `diff` of recordings: the relative error of each call's output, in order of time.
  struct Depth {
    std::string module;
    double error = 0;
    double limit = 0;
  };
  std::vector<Depth> depths;

  // For --vary: each run, and the names whose value alone decides between passing and failing.
  struct Setting {
    std::vector<std::string> values;  // Such as "num_warps=4".
    bool passed = false;
  };
  std::vector<Setting> settings;
  std::vector<std::string> flipped_by;

  bool passed() const { return findings.empty(); }
};

std::string ToText(const CheckReport& report, const Style& style = Style());
std::string ToJson(const CheckReport& report);
// One page that needs no other file.
std::string ToHtml(const CheckReport& report);

}  // namespace heddle
