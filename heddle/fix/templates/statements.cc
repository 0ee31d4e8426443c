// Templates that add, move or remove a statement: a reset, a rescale or an update.

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/text.h"
#include "heddle/fix/templates/proposals.h"
#include "heddle/syntax/edits.h"

namespace heddle::fix {
namespace {

bool IsInBlock(Node node) { return syntax::IsStatement(node) && FunctionOf(node); }

// The assignment that a whole statement is, or a null one.
Assignment AssignmentIn(Node statement) {
  if (statement.Is("declaration")) return Assignment(statement["declarator"]);
  return Assignment(statement.Is("expression_statement") ? statement.first() : Node());
}

// The heads of the C++ loops inside `block` whose counters pick the element of `target`. Before a
// new statement about `target`, they make it cover every element.
std::string LoopsOver(Node target, Node block) {
  std::string heads;
  for (Node loop = LoopOf(target); block.Covers(loop); loop = LoopOf(loop)) {
    if (!Mentions(target, CounterOf(loop).text())) continue;
    const size_t length = loop["body"].span().begin - loop.span().begin;
    heads.insert(0, std::string(Trim(loop.text().substr(0, length))) + " ");
  }
  return heads;
}

// Whether the assignment builds on what the target held.
bool Accumulates(const Assignment& assignment) {
  return !assignment.IsPlain() ||
         Contains(Squeezed(assignment.value.text()), Squeezed(assignment.target.text()));
}

bool IsAssignedIn(Variable variable, Node block, const Source& source) {
  return std::ranges::any_of(source.flow().AssignmentsTo(variable),
                             [&](Node assignment) { return block.Covers(assignment); });
}

syntax::Edit Removal(Node statement, const Source& source) {
  return syntax::DeleteStatement(source.tree(), statement);
}

// Before each loop that a sum or a maximum would otherwise outlast.
void Reset(Node statement, const Assignment& assignment, Proposals& out) {
  const Source& source = out.source;
  const Variable sum = source.names().Of(BaseOf(assignment.target));
  if (sum == nullptr || !Accumulates(assignment) || source.SortOf(assignment.target) != Sort::kReal)
    return;
  const Node start = source.ValueBefore(BaseOf(assignment.target), statement);
  const Node first = syntax::StatementOf(start);
  std::string value = source.CallsLibrary(Bare(assignment.value), "max")
                          ? out.idiom.MinusInfinity().text
                          : out.idiom.Real(0).text;
  if (start && assignment.target.Is("identifier")) value = start.text();
  for (Node loop = LoopOf(statement); loop && !loop.Covers(sum->definitions[0]);
       loop = LoopOf(loop)) {
    if (!syntax::IsStatement(loop)) continue;
    const bool has_start = first && first.parent() == loop.parent();
    if (has_start) continue;
    out.Add(Kind::kReset,
            {source.InsertBefore(
                loop, fmt::format("{}{} = {}", LoopsOver(assignment.target, loop.parent()),
                                  assignment.target.text(), value))},
            kOccasional);
  }
}

// The sums that a loop carries fade by `factor` when the running maximum grows.
void Rescale(Node after, const std::string& factor, double cost, Proposals& out) {
  const Source& source = out.source;
  std::vector<std::string> lines;
  for (const Node node : after.parent().Subtree()) {
    const Assignment assignment(node);
    const Variable sum = source.names().Of(BaseOf(assignment.target));
    if (sum == nullptr || node.id() < after.id() || after.parent().Covers(sum->definitions[0]) ||
        !Accumulates(assignment) || source.SortOf(assignment.target) != Sort::kReal)
      continue;
    const bool is_matrix =
        source.sorts().ShapeOf(assignment.target, node).value_or(Shape()).size() == 2;
    const std::string scale = factor + (is_matrix ? "[:, None]" : "");
    if (assignment.op.text() == "+=" || IsCall(assignment.value)) {
      lines.push_back(fmt::format("{}{} *= {}", LoopsOver(assignment.target, after.parent()),
                                  assignment.target.text(), scale));
      out.Add(Kind::kRescale, {source.InsertAfter(after, lines.back())}, cost);
    } else if (const Node old = Operands(assignment.value, "+")[0];
               old.text() == assignment.target.text()) {
      out.Replace(Kind::kRescale, old, source.Combine(old, "*", scale), cost);
    }
  }
  if (lines.size() < 2) return;
  const std::string between = fmt::format("{}\n{}", source.is_python() ? "" : ";",
                                          source.tree().text().IndentAt(after.span().begin));
  out.Add(Kind::kRescale, {source.InsertAfter(after, Join(lines, between))}, cost + 2);
}

void OnRunningMaximum(Node statement, const Assignment& assignment, Proposals& out) {
  const Source& source = out.source;
  const Node value = Bare(assignment.value);
  if (!LoopOf(statement) || !assignment.IsPlain() || !assignment.target.Is("identifier")) return;
  const std::string name(assignment.target.text());
  if (source.CallsLibrary(value, "exp") && Binary(Bare(value["arguments"].first())).Is("-"))
    Rescale(statement, name, kOccasional, out);
  // The factor itself may be missing.
  for (const Node old :
       source.CallsLibrary(value, "max") ? ArgumentsOf(value) : std::vector<Node>()) {
    const Variable peak = source.names().Of(BaseOf(old));
    if (peak == nullptr || old.text() == name || LoopOf(statement).Covers(peak->definitions[0]))
      continue;
    Rescale(statement,
            out.idiom.Call("exp", Sort::kReal, {source.Combine(old, "-", name)}, statement).text,
            kUncommon, out);
  }
}

// A variable from before a loop that the loop never changes, though it may have been meant to.
void UpdateInLoop(Node loop, Proposals& out) {
  const Source& source = out.source;
  const Node last = loop["body"].last();
  if (!loop["body"].Is("block", "compound_statement") || !last) return;
  const auto append = [&](Node target, std::string_view op, const Code& value, double cost) {
    out.Add(Kind::kUpdate,
            {source.InsertAfter(last, fmt::format("{} {} {}", target.text(), op, value.text))},
            cost);
  };
  const auto stays = [&](Node name) {
    const Variable variable = source.names().Of(name);
    if (variable == nullptr || loop.Covers(name) || variable->scope == source.tree().root())
      return false;
    const Node declaration = name.Enclosing("declaration", "parameter_declaration");
    const bool is_const =
        declaration.Child("type_qualifier") && source.SortOf(name) != Sort::kPointer;
    return !is_const && !IsAssignedIn(variable, loop, source);
  };
  std::vector<Node> fresh = source.ValuesAt(last, Sort::kReal);
  std::erase_if(fresh, [&](Node value) { return !loop.Covers(value); });
  if (source.SortOf(AssignmentIn(last).value) == Sort::kReal)
    fresh.push_back(AssignmentIn(last).target);
  for (const Node target : source.ValuesAt(last, Sort::kReal)) {
    if (!stays(target) || !source.ValueBefore(target, loop)) continue;
    const Node start = source.ValueBefore(target, loop);
    const bool never_changes =
        source.flow().AssignmentsTo(source.names().Of(target)).size() == 1 &&
        std::ranges::none_of(IdentifiersIn(start), [&](Node one) {
          return source.SortOf(one) == Sort::kPointer ||
                 (source.SortOf(one) == Sort::kReal && source.names().Of(one));
        });
    const double cost = never_changes ? kOccasional : kGuessed;
    for (const auto& [matrix, axis] : source.ReductionsTo(target, last)) {
      const double extra = loop.Covers(matrix) ? 0 : 4;
      append(target, "+=", out.idiom.Reduction("sum", matrix, axis), cost + extra);
    }
    for (const Node value : fresh) {
      const bool follows = Mentions(source.ValueBefore(value, last), target.text());
      append(target, "=", value, follows ? cost - 2 : cost + 1);
      append(target, "+=", value, cost);
      append(target, "+=", source.Combine(value, "*", value), cost + 2);
      append(target, "=", out.idiom.Call("max", Sort::kReal, {target, value}, last), cost + 1);
    }
  }
  const std::vector<Node> sizes = source.SizesAt(last);
  const std::vector<Node> range = ArgumentsOf(loop["right"]);
  const bool starts_midway = range.size() > 1 && source.flow().IsVarying(range[0]);
  for (const Node target : source.ValuesAt(last, Sort::kPointer)) {
    if (!stays(target) || !Mentions(loop, target.text())) continue;
    // That would be right only for the first program, which is all that a small launch may have.
    if (starts_midway && !source.flow().IsVarying(target)) continue;
    for (const Node size : sizes) {
      append(target, "+=", size, kRare);
      for (const Node other : source.IsConstant(size) ? sizes : std::vector<Node>()) {
        if (!source.IsConstant(other))
          append(target, "+=", source.Combine(size, "*", other), kRare + 1);
      }
    }
  }
}

// `statement` once more, for another pointer and with another value in the place of `varied`.
void Clone(Node statement, Node base, Node varied, Node pointer, double cost, Proposals& out) {
  const Source& source = out.source;
  for (const Node other : source.ValuesAt(statement, source.SortOf(varied))) {
    if (source.IsInteger(varied) &&
        source.flow().IsVarying(other) != source.flow().IsVarying(varied))
      continue;
    syntax::Edits edits{Put(varied, other)};
    for (const Node name : IdentifiersIn(statement)) {
      if (name.text() == base.text() && !varied.Covers(name))
        edits.push_back({name.span(), pointer.text()});
    }
    // A pointer moves by its own stride, which is often equal to its neighbour's.
    const bool has_own = Mentions(source.ValueBefore(base, statement), varied.text());
    const bool fits = has_own ? Mentions(source.ValueBefore(pointer, statement), other.text())
                              : other.text() == varied.text();
    out.Add(Kind::kUpdate,
            {source.InsertAfter(statement,
                                syntax::Rewrite(source.tree(), statement.span(), edits).bytes())},
            cost + (fits      ? 0
                    : has_own ? 4
                              : 2));
  }
}

// Beside a pointer that is moved to its block's part, another is moved by an index and its strides.
void MoveToBlock(Node statement, Node pointer, Proposals& out) {
  const Source& source = out.source;
  const std::vector<Node> sizes = source.SizesAt(statement);
  const auto move = [&](const Code& offset, double cost) {
    out.Add(Kind::kUpdate,
            {source.InsertAfter(statement, fmt::format("{} += {}", pointer.text(), offset.text))},
            cost);
  };
  for (const Node index : source.IndicesAt(statement)) {
    for (const Node size : sizes) {
      const Code start = source.Combine(index, "*", size);
      move(start, kUncommon + 1);
      for (const Node stride : source.IsConstant(size) ? sizes : std::vector<Node>()) {
        if (!source.IsConstant(stride)) move(source.Combine(start, "*", stride), kRare);
      }
    }
  }
}

// A pointer that is not advanced or stored to had a statement once, most likely one like its
// neighbours'.
void CloneNeighbour(Node statement, Proposals& out) {
  const Source& source = out.source;
  const Assignment assignment = AssignmentIn(statement);
  const bool stores = source.CallsLibrary(statement.first(), "store") ||
                      source.CallsLibrary(statement.first(), "atomic");
  const bool advances =
      assignment && Accumulates(assignment) && source.SortOf(assignment.target) == Sort::kPointer;
  if (!statement.Is("expression_statement") ||
      !(stores || advances || IsSubscript(assignment.target)))
    return;
  const Node base =
      BaseOf(stores ? ArgumentOf(statement.first(), "pointer", 0) : assignment.target);
  Node varied = stores ? ArgumentOf(statement.first(), "value", 1) : assignment.value;
  while (advances && Binary(Bare(varied))) varied = Binary(Bare(varied)).right;
  if (!base || !varied || source.SortOf(varied) == Sort::kOther) return;
  for (const Node pointer : source.ValuesAt(statement, Sort::kPointer)) {
    if (pointer.text() == base.text() || !pointer.Is("identifier")) continue;
    const bool has_moved = IsAssignedIn(source.names().Of(pointer), statement.parent(), source);
    if (advances || source.IsUnused(pointer) || has_moved)
      Clone(statement, base, varied, pointer, kUncommon + (advances && has_moved ? 2 : 0), out);
    const bool is_moved_once = std::ranges::any_of(
        source.flow().AssignmentsTo(source.names().Of(pointer)),
        [&](Node one) { return syntax::StatementOf(one).parent() == statement.parent(); });
    if (advances && !LoopOf(statement) && !is_moved_once) MoveToBlock(statement, pointer, out);
  }
}

// Whether the function stores through the pointer, or hands it on.
bool IsWrittenThrough(Variable pointer, const Source& source) {
  return std::ranges::any_of(pointer->uses,
                             [&](Node use) {
                               return !IsSubscript(use.parent()) ||
                                      Assignment(use.parent().parent()).target == use.parent();
                             }) ||
         (source.is_python() && !source.IsUnused(pointer->definitions[0]));
}

// A real that nothing reads was added to a sum, or stored, at the end of its block.
void UseResult(Node statement, const Assignment& assignment, Proposals& out) {
  const Source& source = out.source;
  const Node last = statement.parent().last();
  const Node result = assignment.target;
  if (source.SortOf(assignment.value) != Sort::kReal || !source.IsUnused(result) ||
      last.Is("return_statement"))
    return;
  std::vector<std::pair<Code, double>> values{{result, 0},
                                              {source.Combine(result, "*", result), 2}};
  for (const Node other : source.ValuesAt(last, Sort::kReal))
    values.emplace_back(source.Combine(result, "*", other), source.IsUnused(other) ? 1 : 4);
  for (const std::string& element : source.ElementsAt(last))
    values.emplace_back(source.Combine(result, "*", element), 4);
  const auto append = [&](const std::string& before, const std::string& after, double cost) {
    for (const auto& [value, extra] : values)
      out.Add(Kind::kUpdate, {source.InsertAfter(last, before + value.text + after)}, cost + extra);
  };
  for (const Node sum : LoopOf(last) ? source.ValuesAt(last, Sort::kReal) : std::vector<Node>()) {
    const Variable variable = source.names().Of(sum);
    if (variable != nullptr && !LoopOf(last).Covers(sum) && source.ValueBefore(sum, last) &&
        !IsAssignedIn(variable, LoopOf(last), source))
      append(fmt::format("{} += ", sum.text()), "", kRare);
  }
  for (const Node pointer : source.ValuesAt(last, Sort::kPointer)) {
    const Variable variable = source.names().Of(pointer);
    if (variable == nullptr || IsWrittenThrough(variable, source) ||
        pointer.Enclosing("declaration", "parameter_declaration").Child("type_qualifier"))
      continue;
    for (const Node index : source.IndicesAt(last)) {
      const double cost = kRare + (index.id() < LoopOf(LoopOf(last)).id() ? 2 : 0);
      if (source.is_python()) {
        append(fmt::format("{}store({} + {}, ", out.idiom.triton(), pointer.text(), index.text()),
               ")", cost);
      } else {
        append(fmt::format("{}[{}] = ", pointer.text(), index.text()), "", cost);
        append(fmt::format("{}[{}] += ", pointer.text(), index.text()), "", cost);
      }
    }
  }
}

void Move(Node statement, Proposals& out) {
  const Source& source = out.source;
  const std::vector<Node> siblings = statement.parent().children();
  const auto here = std::ranges::find(siblings, statement);
  const std::string text(statement.text());
  if (Contains(text, "\n")) return;
  const auto move = [&](syntax::Edit insertion, Kind kind, double cost) {
    out.Add(kind, {std::move(insertion), syntax::Delete(source.tree(), statement.span())}, cost);
  };
  const std::string_view name = BaseOf(AssignmentIn(statement).target).text();
  const bool is_barrier = Contains(text, "__sync");
  if (name.empty() && !is_barrier) return;
  const auto depends = [&](Node other) { return is_barrier || Mentions(other, name); };
  const bool declares = statement.Is("declaration");
  // Past the next statement or the one before, if the order matters.
  const auto next = std::find_if(here + 1, siblings.end(), depends);
  if (next != siblings.end() && !declares)
    move(source.InsertAfter(*next, text), Kind::kMove,
         next == here + 1 ? kOccasional - 1 : kUncommon);
  const auto before = std::find_if(std::make_reverse_iterator(here), siblings.rend(), depends);
  if (before != siblings.rend() && !declares)
    move(source.InsertBefore(*before, text), Kind::kMove, kUncommon);
  // Into the loops that follow, or out of the one that it is in.
  const bool is_start = AssignmentIn(statement).IsPlain() && !Accumulates(AssignmentIn(statement));
  for (const Node loop :
       next != siblings.end() && is_start ? next->Subtree() : std::vector<Node>()) {
    const Node inner = loop["body"];
    if (!IsLoop(loop) || !inner.Is("block", "compound_statement") || !depends(inner) ||
        !IsAssignedIn(source.names().Of(BaseOf(AssignmentIn(statement).target)), inner, source))
      continue;
    const std::vector<Node> steps = inner.children();
    move(source.InsertBefore(*std::ranges::find_if(steps, depends), text), Kind::kReset,
         kCommon + 1);
  }
  const Node loop = statement.parent().parent();
  if (IsLoop(loop) && syntax::IsStatement(loop) && siblings.size() > 1) {
    if (source.IsVisible(AssignmentIn(statement).value, loop))
      move(source.InsertBefore(loop, text), Kind::kMove, is_start ? kOccasional + 1 : kRare);
    if (here + 1 == siblings.end()) move(source.InsertAfter(loop, text), Kind::kMove, kUncommon);
  }
  if (here != siblings.begin() && IsLoop(here[-1]) && !declares &&
      here[-1]["body"].Is("block", "compound_statement") && here[-1]["body"].last())
    move(source.InsertAfter(here[-1]["body"].last(), text), Kind::kMove, kUncommon);
}

}  // namespace

void ProposeStatements(Node node, Proposals& out) {
  if (IsLoop(node)) UpdateInLoop(node, out);
  if (!node.Is("expression_statement", "declaration") || !FunctionOf(node)) return;
  const Assignment assignment = AssignmentIn(node);
  if (assignment) Reset(node, assignment, out);
  if (!IsInBlock(node)) return;
  if (assignment) OnRunningMaximum(node, assignment, out);
  if (assignment) UseResult(node, assignment, out);
  CloneNeighbour(node, out);
  Move(node, out);
  const Variable target = out.source.names().Of(assignment.target);
  if (node.Is("expression_statement") &&
      (target == nullptr || target->definitions[0] != assignment.target))
    out.Add(Kind::kDrop, {Removal(node, out.source)}, kRare);
}

}  // namespace heddle::fix
