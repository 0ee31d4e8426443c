#pragma once

// Edits that leave the surrounding code well formed and formatted as it was.

#include "heddle/syntax/tree.h"

namespace heddle::syntax {

// A Python block that loses every statement gets `pass`.
Edit DeleteStatement(const Tree& tree, Node statement);

// Takes one comma with it.
Edit DeleteElement(Node element);

// Takes the blanks before it too, or its lines if it has them to itself.
Edit Delete(const Tree& tree, Span span);

// Puts `code`, which has the form of `form`, in the place of an expression, in parentheses where it
// would otherwise bind differently.
Edit ReplaceExpression(Node expression, Text code, Node form);

// The text of `span` with `edits`, which lie inside it, applied.
Text Rewrite(const Tree& tree, Span span, Edits edits);

// Whole statements, with every line after the first moved to begin at `indent`. Lines inside
// strings stay as they are.
Text Reindent(const Tree& tree, Span statements, std::string_view indent);

// From the first statement of a block to the last.
Span StatementsOf(Node block);

}  // namespace heddle::syntax
