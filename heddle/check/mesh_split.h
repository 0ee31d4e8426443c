#pragma once

#include "heddle/mesh/layout.h"
#include "heddle/ops/operation.h"

namespace heddle::check {

// How a problem is split over a mesh. The last axis splits the operation's model size and the
// others its data size. A tensor without such a dim is replicated, or, if it is the output,
// Partial.
class MeshSplit {
 public:
  MeshSplit(const ops::Operation& operation, const ops::Problem& problem, const MeshShape& mesh);

  // Into how many parts the mesh splits `size`.
  static int64_t PartsOf(const ops::Operation& operation, std::string_view size,
                         const MeshShape& mesh);

  const Layout& layout(int role) const { return layouts_[role]; }
  const Layout& output() const { return layouts_[problem_.output_index()]; }

  // Empty if one of the rank's pieces is.
  std::optional<ops::Problem> LocalProblem(int rank) const;

  // Why some rank would get no sound instance, or "".
  std::string WhyInvalid() const;

 private:
  const ops::Operation& operation_;
  ops::Problem problem_;
  std::vector<Layout> layouts_;
};

}  // namespace heddle::check
