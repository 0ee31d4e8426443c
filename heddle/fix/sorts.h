#pragma once

#include "heddle/fix/grammar.h"
#include "heddle/fix/trace.h"
#include "heddle/syntax/names.h"

namespace heddle::fix {

// The sorts of expressions: from declarations in C++, and from a trace in Python.
class Sorts {
 public:
  // All three must outlive it.
  Sorts(const syntax::Tree& tree, const syntax::Names& names, const Trace& trace);

  Sort Of(Node expression) const;
  // Of a variable as it is at `place`.
  Sort Of(Node identifier, Node place) const;
  // Only a trace tells this.
  std::optional<Shape> ShapeOf(Node expression, Node place) const;
  const Trace::Value* ValueOf(Node identifier, Node place) const;

  int64_t LineOf(size_t offset) const;

 private:
  // A C++ type: the sort of its elements, behind that many pointers or brackets.
  struct Type {
    Sort element = Sort::kOther;
    int depth = 0;
  };

  Sort Infer(Node expression) const;
  Sort OfPythonCall(Node call) const;
  Type TypeOf(Node expression, int budget) const;
  Type TypeOfCall(Node call, int budget) const;
  Type Declared(Node identifier, int budget) const;
  Type Named(Node type, int budget) const;

  const syntax::Tree& tree_;
  const syntax::Names& names_;
  const Trace& trace_;
  std::vector<size_t> line_starts_;
  mutable std::vector<std::optional<Sort>> known_;  // By node.
};

}  // namespace heddle::fix
