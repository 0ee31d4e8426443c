#pragma once

#include "heddle/ops/operation.h"

namespace heddle::ops {

const std::vector<const Operation*>& AllOperations();

// In the order in which they are tried for a function that fits several: as listed, but with those
// first whose name is part of a function's, as in "layer_norm_forward".
std::vector<const Operation*> OperationsFor(std::string_view function);

// Throws UsageError, with the known names.
const Operation& FindOperation(std::string_view name);

// An operation to which a call may add tensors, sizes or settings, such as attention's window. Each
// set of those is an operation with a spec of its own, so a call without them has no trace of them
// in its sweep or its report.
class ExtensibleOperation : public Operation {
 public:
  virtual std::set<std::string> Extras() const = 0;
  // The operation with exactly those extras that are among `named`. Its usual call passes them.
  virtual const Operation& With(const std::set<std::string>& named) const = 0;

 protected:
  using Operation::Operation;
};

// The same for any operation. Most have no extras, and stay as they are.
std::set<std::string> ExtrasOf(const Operation& operation);
const Operation& WithExtras(const Operation& operation, const std::set<std::string>& named);

}  // namespace heddle::ops
