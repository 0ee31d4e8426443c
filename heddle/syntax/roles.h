#pragma once

// What a node is, in terms that hold for both grammars.

#include "heddle/syntax/tree.h"

namespace heddle::syntax {

// Something whose children are statements, declarations or members.
bool IsBlock(Node node);
bool IsStatement(Node node);
// The node itself or the nearest above it that is one.
Node StatementOf(Node node);

// A value that is read: not a target of assignment, a declared name or a member's name.
bool IsExpression(Node node);
bool IsNumber(Node node);
// Numbers, plain strings, truth values and null.
bool IsLiteral(Node node);
inline bool IsCall(Node node) { return node.Is("call", "call_expression"); }

// Something whose children are separated by commas.
bool IsList(Node node);

// For a function's definition: its parameters, the node of a parameter's or declarator's name, and
// the whole statement, with decorators or a template's head.
std::vector<Node> ParametersOf(Node function);
Node DeclaredName(Node declarator);
Node WholeDefinition(Node definition);

// Whether Python would refuse the tree for a reason that its grammar here does not know, such as an
// empty block or a `return` outside a function. Counts such places.
int CountMisplaced(const Tree& tree);

}  // namespace heddle::syntax
