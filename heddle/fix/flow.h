#pragma once

#include <map>
#include <vector>

#include "heddle/fix/sorts.h"

namespace heddle::fix {

using Variable = const syntax::Symbol*;

// Which variables take their values from which, through assignments, stores and calls. It ignores
// the order of statements.
class Flow {
 public:
  using Distances = std::map<Variable, int>;

  Flow(const syntax::Tree& tree, const syntax::Names& names, const Sorts& sorts);

  // What is computed from `sources`, and in how many steps. Passing a value on is no step.
  Distances From(const std::vector<Variable>& sources) const;
  // What `results` are computed from, with the conditions and the grids that decide if they are.
  Distances To(const std::vector<Variable>& results) const;

  // Whether it differs between threads, programs, lanes or rounds of a loop, as an index does and
  // a size does not.
  bool IsVarying(Node expression) const;

  // The assignments that give it, or an element of it, a value.
  const std::vector<Node>& AssignmentsTo(Variable variable) const;
  // The expressions that it takes its values from, which for a parameter are arguments.
  const std::vector<Node>& ValuesOf(Variable variable) const;
  // How often it is read, other than to update it.
  int CountReads(Variable variable) const;

 private:
  struct Edge {
    Variable variable;
    int steps;
  };
  using Graph = std::map<Variable, std::vector<Edge>>;

  static Distances Walk(const Graph& graph, const std::vector<Variable>& start);
  static bool IsLaneOrProgram(Node node);
  std::vector<Variable> VariablesIn(Node node) const;
  void Link(Node value, Node target);
  void OnCall(Node call);

  const syntax::Names& names_;
  const Sorts& sorts_;
  Graph forward_;
  Graph backward_;
  std::vector<Variable> counters_;  // They vary by themselves.
  Distances varying_;
  std::map<Variable, std::vector<Node>> assignments_;
  std::map<Variable, std::vector<Node>> values_;
};

}  // namespace heddle::fix
