#pragma once

#include "heddle/check/trial.h"
#include "heddle/mesh/mesh_shape.h"

namespace heddle::check {

// Cuts trials down for a kernel that an interpreter runs. That takes milliseconds for each program
// of a grid, so the sweep's own sizes could take an hour.
class Pace {
 public:
  Pace(const ops::Signature& signature, MeshShape mesh)
      : signature_(signature), mesh_(std::move(mesh)) {}

  // Halves the largest sizes until the trial should take about a second. Pinned sizes stay as they
  // are, and the others keep their multiples.
  void Fit(Trial& trial);
  void NoteSeconds(const Trial& trial, double seconds);

  int cut() const { return cut_; }

 private:
  double ProductOf(const Trial& trial) const;
  bool Halve(const std::string& size, Trial& trial) const;

  const ops::Signature& signature_;
  MeshShape mesh_;
  double most_product_ = 2000;  // Of the free sizes.
  bool has_been_slow_ = false;
  int trials_ = 0;
  int cut_ = 0;
};

}  // namespace heddle::check
