#pragma once

#include "heddle/check/operation.h"
#include "heddle/mesh/layout.h"

namespace heddle::check {

// How a problem is split over a mesh. The last axis splits the operation's model size and the
// others its data size. A tensor without such a dim is replicated, or, if it is the output,
// Partial.
class Sharding {
 public:
  Sharding(const Operation& operation, const Problem& problem, const MeshShape& mesh);

  // Into how many parts the mesh splits `size`.
  static int64_t PartsOf(const Operation& operation, std::string_view size, const MeshShape& mesh);

  const Layout& layout(int role) const { return layouts_[role]; }
  const Layout& output() const { return layouts_.back(); }

  // Empty if one of the rank's pieces is.
  std::optional<Problem> LocalProblem(int rank) const;

  // Why some rank would get no sound instance, or "".
  std::string Objection() const;

 private:
  const Operation& operation_;
  Problem problem_;
  std::vector<Layout> layouts_;
};

}  // namespace heddle::check
