"""Plants one small fault in a C, C++, CUDA or Triton source, for benchmarks/fix.py.

Usage: python3 benchmarks/fix_faults.py FILE [--seed N] [--kind KIND] [--function NAME]... [--list]

Prints the faulty source, or with --list every fault that could be planted. The rules work on tokens
and know nothing of any one kernel. A fault may be harmless or fail to compile, so try it first.
"""

import argparse
import ast
import difflib
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

TOKEN = r"""
    (?P<string>\"\"\"[\s\S]*?\"\"\"|'''[\s\S]*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')
  | (?P<number>0[xX][0-9a-fA-F]+\w*|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\w*)
  | (?P<name>[A-Za-z_]\w*)
  | (?P<symbol><<<|>>>|<<=|>>=|//=?|\*\*|::|->|\+\+|--|&&|\|\||<<|>>|[-+*/%&|^<>=!]=|\S)
"""
C_TOKEN = re.compile(r"(?P<comment>//.*|/\*[\s\S]*?\*/|\#(?:\\\n|.)*)|" + TOKEN, re.VERBOSE)
PYTHON_TOKEN = re.compile(r"(?P<comment>\#.*)|" + TOKEN, re.VERBOSE)

LOGIC, COMPARISON, SHIFT, SUM, PRODUCT = range(1, 6)
PRECEDENCE = {
    **dict.fromkeys(["&&", "||", "&", "|", "and", "or"], LOGIC),
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], COMPARISON),
    **dict.fromkeys(["<<", ">>"], SHIFT),
    **dict.fromkeys(["+", "-"], SUM),
    **dict.fromkeys(["*", "/", "//", "%"], PRODUCT),
}
ASSIGNMENTS = {"=", "+=", "-=", "*=", "/=", ">>=", "<<="}
KEYWORDS = {"if", "elif", "else", "for", "while", "in", "return", "not", "and", "or", "lambda"}
SEPARATORS = {",", ";", ":", "?", "(", ")", "[", "]", "{", "}", "<<<", ">>>"}
INTEGER_TYPES = {"int", "uint", "unsigned", "long", "size_t", "int32_t", "int64_t", "uint32_t"}
REAL_TYPES = {"float", "double", "half", "__half", "float4"}
TYPES = INTEGER_TYPES | REAL_TYPES | {"bool", "void", "char", "auto", "const"}
ADDRESS_WORDS = re.compile(r"stride|ptr|off|pid|arange|program_id|grid|shape|cdiv|range", re.I)
STRIDE_NAME = re.compile(r"stride|^ld[a-z]?$|pitch", re.I)
CEIL_DIV_NAME = re.compile(r"cdiv|ceil_?div|div_?up", re.I)
MINUS_INFINITY = re.compile(
    r"""-INFINITY|-FLT_MAX|float\(["']-inf["']\)|-float\(["']inf["']\)|-math\.inf"""
)

# The characters from the first number up to the second are replaced by the text.
Edit = tuple[int, int, str]
# The first and the last token of something.
Span = tuple[int, int]


@dataclass(frozen=True)
class Token:
    kind: str
    text: str
    start: int
    end: int


@dataclass(frozen=True)
class Variable:
    name: str
    role: str  # Variables with the same role can be mistaken for one another.
    scope: Span


@dataclass(frozen=True)
class Fault:
    kind: str
    start: int
    end: int
    replacement: str
    lines: tuple[int, int]  # The first and the last that it touches, in the correct source.


def tokenize(text: str, python: bool) -> list[Token]:
    """Leaves out comments and preprocessor lines."""
    matches = (PYTHON_TOKEN if python else C_TOKEN).finditer(text)
    tokens = (Token(m.lastgroup or "", m[0], m.start(), m.end()) for m in matches)
    return [token for token in tokens if token.kind != "comment"]


def match_brackets(words: Sequence[str]) -> dict[int, int]:
    """Maps the position of each bracket to that of its partner."""
    partner, unclosed = {}, []
    for i, word in enumerate(words):
        if word in ("(", "[", "{"):
            unclosed.append(i)
        elif word in (")", "]", "}") and unclosed:
            partner[i] = unclosed.pop()
            partner[partner[i]] = i
    return partner


class Source:
    """A file's tokens, with as much of its structure as the rules need."""

    def __init__(self, text: str, python: bool, functions: Sequence[str] = ()) -> None:
        self.text, self.python = text, python
        self.tokens = tokenize(text, python)
        # The padding lets rules look a few tokens past either end.
        self.words = [token.text for token in self.tokens] + [";"] * 8
        self.partner = match_brackets(self.words)
        self.statements: list[Span] = []
        self.variables: list[Variable] = []
        if python:
            self._read_python(functions)
        else:
            self._read_c(functions)
        self.statements = [s for s in self.statements if not self._is_boilerplate(s)]
        self.statement_of = {i: s for s in self.statements for i in range(s[0], s[1] + 1)}

    def _is_boilerplate(self, statement: Span) -> bool:
        first = self.words[statement[0]]
        return first in ("assert", "static_assert", "raise", "with", "free", "printf", "def")

    def _read_c(self, functions: Sequence[str]) -> None:
        words, end = self.words, 0
        for i, word in enumerate(words):
            if i < end or word != "{" or words[i - 1] != ")":
                continue
            parameters, end = self.partner[i - 1], self.partner[i]
            if functions and words[parameters - 1] not in functions:
                continue
            head = parameters
            while head > 0 and words[head - 1] not in (";", "{", "}"):
                head -= 1
            self._read_c_declarations(head, i, end)
            first = at = i + 1
            while at < end:
                if words[at] in ("(", "[") or words[at - 1 : at + 1] == ["=", "{"]:
                    at = self.partner[at]
                elif words[at] in (";", "{", "}"):
                    if at > first:
                        self.statements.append((first, at))
                    first = at + 1
                at += 1
        for m in re.finditer(r"^(?:constexpr int|#define) (\w+) (?:= |\d)", self.text, re.M):
            self.variables.append(Variable(m[1], "size", (0, len(words))))

    def _read_c_declarations(self, head: int, body: int, end: int) -> None:
        words = self.words
        for i in range(head, end):
            pointer = words[i - 1] == "__restrict__" or (
                words[i - 1] == "*" and words[i - 2] in TYPES
            )
            typed = pointer or words[i - 1] in INTEGER_TYPES | REAL_TYPES
            if not typed or self.tokens[i].kind != "name" or words[i + 1] not in "=,;)[>":
                continue
            if pointer or words[i + 1] == "[":
                role = "pointer"
            elif words[i - 1] in REAL_TYPES:
                role = "value"
            else:
                role = "size" if i < body else "index"
            last = end if i < body else self.partner[self.enclosing(i, "{")]
            if (header := self.enclosing(i, "(")) > body:
                last = self.controlled(self.partner[header])[1]
            visible = body if i < body else words.index(";", i)
            self.variables.append(Variable(words[i], role, (visible, last)))

    def _read_python(self, functions: Sequence[str]) -> None:
        lines = [self.line(token.start) for token in self.tokens]
        for top in ast.parse(self.text).body:
            prefix = f"{top.name}." if isinstance(top, ast.ClassDef) else ""
            for node in top.body if isinstance(top, ast.ClassDef) else [top]:
                if not isinstance(node, ast.FunctionDef):
                    continue
                if functions and prefix + node.name not in functions:
                    continue
                body = range(node.body[0].lineno, (node.end_lineno or 0) + 1)
                inside = [i for i, line in enumerate(lines) if line in body]
                statements, first, at = [], inside[0], inside[0]
                while at <= inside[-1]:
                    at = max(at, self.partner.get(at, at))
                    if at == inside[-1] or lines[at + 1] > lines[at]:
                        statements.append((first, at))
                        first = at + 1
                    at += 1
                self.statements += statements
                self._read_python_names(node, statements)

    def _read_python_names(self, function: ast.FunctionDef, statements: list[Span]) -> None:
        """Guesses each name's role from its spelling, its definition and its uses."""
        whole = (statements[0][0], statements[-1][1])
        body, roles = self.slice(whole), {"ctx": "", "self": "", "_": ""}

        def add(name: str, role: str, visible: int) -> None:
            if name not in roles:
                roles[name] = role
                self.variables.append(Variable(name, role, (visible, whole[1])))

        for argument in function.args.args:
            name = argument.arg
            if STRIDE_NAME.search(name):
                add(name, "size", whole[0])
            elif re.search(rf"\bif (not )?{name}\b", body):
                add(name, "flag", whole[0])
            elif re.search(rf"(<=? |cdiv\(|range\((\w+, )*){name}\b", body) or (
                argument.annotation and "constexpr" in ast.unparse(argument.annotation)
            ):
                add(name, "size", whole[0])
            elif re.search(rf"(= |\(){name}( \+ |\.)|\b{name} \+= ", body) or "ptr" in name:
                add(name, "pointer", whole[0])
            else:
                add(name, "value", whole[0])
        for first, last in statements:
            m = re.match(r"(?:for )?([\w, ]+?) (?:=|in) (.*)", self.slice((first, last)), re.S)
            if not m:
                continue
            leading = re.split(r"\W", m[2])[0]
            if re.search(r"tl\.(load|zeros|full|dot|sum|where)", m[2]):
                role = "value"
            elif re.search(r"empty|zeros|saved_tensors", m[2]) or roles.get(leading) == "pointer":
                role = "size" if re.match(r"\w+\.shape", m[2]) else "pointer"
            elif re.search(r"\.shape|cdiv|power_of_2|^\d+(,|$)", m[2]):
                role = "size"
            elif re.search(r" [<>]=? ", m[2]):
                role = "flag"
            elif ADDRESS_WORDS.search(m[0]) or roles.get(leading) in ("index", "size"):
                role = "index"
            else:
                role = "value"
            for name in m[1].split(", "):
                add(name, role, last + 1)

    def line(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def slice(self, span: Span) -> str:
        return self.text[self.tokens[span[0]].start : self.tokens[span[1]].end]

    def find(self, *words: str) -> list[int]:
        return [i for i in self.statement_of if self.words[i] in words]

    def enclosing(self, i: int, bracket: str) -> int:
        """The innermost opening bracket of this sort around a token, or -1."""
        openers = (j for j in range(i - 1, -1, -1) if self.words[j] == bracket)
        return next((j for j in openers if self.partner.get(j, 0) > i), -1)

    def controlled(self, header_end: int) -> Span:
        """What a C `for` or `if` controls."""
        first = header_end + 1
        last = self.partner[first] if self.words[first] == "{" else self.words.index(";", first)
        return first, last

    def is_binary(self, i: int) -> bool:
        """Tells an operator from a sign, a pointer's star and a template's bracket."""
        word, before = self.words[i], self.words[i - 1]
        if word not in PRECEDENCE or before in TYPES | KEYWORDS:
            return False
        if self.tokens[i - 1].kind == "symbol" and before not in (")", "]"):
            return False
        left = self.text[self.tokens[i].start - 1].isspace()
        right = self.text[self.tokens[i].end].isspace()
        return left and right if word in ("<", ">", ">>") else left == right

    def operators(self, *words: str) -> list[int]:
        return [i for i in self.find(*words) if self.is_binary(i)]

    def operand(self, i: int, step: int, level: int | None = None) -> Span:
        """What stands to the left (step -1) or to the right (step 1) of an operator."""
        level = PRECEDENCE[self.words[i]] if level is None else level
        first, last = self.statement_of[i]
        at = i + step
        while first <= at <= last:
            word = self.words[at]
            if word in (("(", "[") if step > 0 else (")", "]")):
                closes_header = step < 0 and self.words[self.partner[at] - 1] in ("if", "for")
                if closes_header and not self.python:
                    break
                at = self.partner[at]
            elif word in SEPARATORS | ASSIGNMENTS | KEYWORDS or (
                self.is_binary(at) and PRECEDENCE[word] <= level
            ):
                break
            at += step
        return (i + 1, at - 1) if step > 0 else (at + 1, i - 1)

    def arguments(self, opener: int) -> list[Span]:
        spans, first, at = [], opener + 1, opener + 1
        while at <= self.partner[opener]:
            if self.words[at] == "," or at == self.partner[opener]:
                if at > first:
                    spans.append((first, at - 1))
                first = at + 1
            at = max(at, self.partner.get(at, at)) + 1
        return spans

    def calls(self, pattern: str) -> Iterator[tuple[str, Span, list[Span]]]:
        """The name, the extent and the arguments of each call whose name fits."""
        for opener in self.find("("):
            name = self.words[opener - 1]
            if name not in KEYWORDS and re.fullmatch(pattern, name, re.I):
                first = opener - 1
                while self.words[first - 1] in (".", "::") and self.words[first - 2].isidentifier():
                    first -= 2
                yield name, (first, self.partner[opener]), self.arguments(opener)

    def variable(self, i: int) -> Variable | None:
        """The variable that a token reads, if it does."""
        if self.words[i - 1] in (".", "::", "->") or self.words[i + 1] in {"++", "=", "("}:
            return None
        named = [v for v in self.visible(i) if v.name == self.words[i]]
        return max(named, key=lambda v: v.scope[0], default=None)

    def visible(self, i: int) -> list[Variable]:
        return [v for v in self.variables if v.scope[0] <= i <= v.scope[1]]

    def is_address(self, i: int) -> bool:
        """Whether an operator computes a position, rather than a value."""
        first, last = self.statement_of[i]
        if self.enclosing(i, "[") >= first:
            return True
        span = range(self.operand(i, -1, SHIFT)[0], self.operand(i, 1, SHIFT)[1] + 1)
        roles = {v.role for j in span if (v := self.variable(j)) and self.words[j + 1] != "["}
        if self.python and self.words[span[0] - 2] in ("load", "store", "atomic_add"):
            return True
        real = any(self.tokens[j].kind == "number" and "." in self.words[j] for j in span)
        indexed = not self.python and any(self.words[j] == "[" for j in span)
        return bool(roles) and "value" not in roles and not real and not indexed

    def replace(self, span: Span, text: str) -> Edit:
        return self.tokens[span[0]].start, self.tokens[span[1]].end, text

    def drop_right(self, i: int) -> Edit:
        """Removes an operator and its right operand."""
        return self.tokens[i - 1].end, self.tokens[self.operand(i, 1)[1]].end, ""

    def drop_left(self, i: int) -> Iterator[Edit]:
        """Removes an operator and its left operand, if that starts the sum or product."""
        first = self.operand(i, -1)[0]
        if PRECEDENCE.get(self.words[first - 1]) != PRECEDENCE[self.words[i]]:
            yield self.tokens[first].start, self.tokens[i + 1].start, ""

    def whole_lines(self, span: Span) -> tuple[int, int]:
        start = self.text.rfind("\n", 0, self.tokens[span[0]].start) + 1
        return start, self.text.find("\n", self.tokens[span[1]].end) + 1

    def indent(self, i: int) -> str:
        """What stands before a token on its line."""
        return self.text[self.whole_lines((i, i))[0] : self.tokens[i].start]

    def delete(self, span: Span) -> Iterator[Edit]:
        """Removes a statement's lines, unless that leaves an empty block behind."""
        if self.python:
            depth, after = len(self.indent(span[0])), min(span[1] + 1, len(self.tokens) - 1)
            alone = self.words[span[0] - 1] == ":" and len(self.indent(after)) < depth
        else:
            alone = self.words[span[0] - 1] == "{" and self.words[span[1] + 1] == "}"
        if not alone and not self.indent(span[0]).strip():
            yield (*self.whole_lines(span), "")

    def exchange(self, a: Span, b: Span) -> Edit:
        between = self.text[self.tokens[a[1]].end : self.tokens[b[0]].start]
        return self.replace((a[0], b[1]), self.slice(b) + between + self.slice(a))

    def substitute(self, pattern: str | re.Pattern[str], *templates: str) -> Iterator[Edit]:
        starts = {self.tokens[i].start for i in self.statement_of}
        for m in re.finditer(pattern, self.text):
            if m.start() in starts:
                yield from ((m.start(), m.end(), m.expand(t)) for t in templates)

    def rename(self, table: dict[str, str]) -> Iterator[Edit]:
        return (self.replace((i, i), table[self.words[i]]) for i in self.find(*table))

    def confuse(self, wanted: Callable[[Variable], bool]) -> Iterator[Edit]:
        """Replaces a variable by one of the two that are most like it."""
        for i in self.statement_of:
            used = self.variable(i)
            if not used or not wanted(used) or self.words[i - 1] == "++":
                continue
            is_stride = bool(STRIDE_NAME.search(used.name))
            others = [
                v
                for v in self.visible(i)
                if v.name != used.name
                and bool(STRIDE_NAME.search(v.name)) == is_stride
                and (is_stride or v.role == used.role)
            ]
            others.sort(key=lambda v: -likeness(used, v))
            yield from (self.replace((i, i), other.name) for other in others[:2])


def likeness(a: Variable, b: Variable) -> float:
    """Grows with similar spelling, and with definitions that are close together."""
    spelling = difflib.SequenceMatcher(None, a.name, b.name).ratio()
    return spelling + 10 / (20 + abs(a.scope[0] - b.scope[0]))


def both_ways(*pairs: tuple[str, str]) -> dict[str, str]:
    return dict(pairs) | {b: a for a, b in pairs}


def comparison(s: Source) -> Iterator[Edit]:
    table = both_ways(("<", "<="), (">", ">="), ("==", "!="))
    for i in s.operators(*table):
        yield s.replace((i, i), table[s.words[i]])


def loop_range(s: Source) -> Iterator[Edit]:
    for _, call, arguments in s.calls("range"):
        stop = arguments[min(1, len(arguments) - 1)]
        yield s.replace(stop, f"{s.slice(stop)} - 1")
        if len(arguments) == 1:
            yield s.replace(stop, f"1, {s.slice(stop)}")
        if len(arguments) == 3:
            yield s.replace(stop, f"{s.slice(stop)} - {s.slice(arguments[2])}")
            yield s.replace((stop[0], call[1] - 1), s.slice(stop))
    for i in [] if s.python else s.find("for"):
        header = range(i + 2, s.partner[i + 1])
        for j in header:
            if s.words[j : j + 3] == ["=", "0", ";"]:
                yield s.replace((j + 1, j + 1), "1")
            elif s.words[j] == "<" and s.is_binary(j):
                stop = s.operand(j, 1)
                yield s.replace(stop, f"{s.slice(stop)} - 1")
            elif s.words[j] == "+=":
                yield s.replace((j - 1, header[-1]), f"{s.words[j - 1]}++")


def off_by_one(s: Source) -> Iterator[Edit]:
    for i in s.operators("+", "-"):
        if s.slice(s.operand(i, 1)) == "1":
            yield s.drop_right(i)
    for _, _, arguments in s.calls("min|minimum"):
        for argument in arguments:
            if not s.slice(argument).endswith("1"):
                yield s.replace(argument, f"{s.slice(argument)} - 1")


def tile_count(s: Source) -> Iterator[Edit]:
    def grouped(span: Span) -> str:
        compound = any(s.is_binary(i) for i in range(span[0], span[1]))
        return f"({s.slice(span)})" if compound else s.slice(span)

    for _, call, arguments in s.calls(CEIL_DIV_NAME.pattern):
        text = (" // " if s.python else " / ").join(map(grouped, arguments))
        in_product = PRECEDENCE.get(s.words[call[0] - 1]) == PRODUCT
        yield s.replace(call, f"({text})" if in_product else text)
    yield from s.substitute(r"\((\w+) \+ (\w+) - 1\)( //? \2)\b", r"\1\3")
    yield from s.rename({"ceil": "floor", "ceilf": "floorf"})


def missing_mask(s: Source) -> Iterator[Edit]:
    for _, _, arguments in s.calls("load|store|atomic_add"):
        masks = [a for a in arguments if s.words[a[0]] in ("mask", "other")]
        if masks:
            yield s.tokens[masks[0][0] - 1].start, s.tokens[masks[-1][1]].end, ""
    for _, call, arguments in s.calls("where"):
        statement = s.slice(s.statement_of[call[0]])
        if statement == f"{s.slice(arguments[1])} = {s.slice(call)}":
            yield from s.delete(s.statement_of[call[0]])
        else:
            yield s.replace(call, s.slice(arguments[1]))
    for i in s.operators("&", "&&", "and"):
        yield s.drop_right(i)
        yield from s.drop_left(i)
    for i in s.find("?"):
        chosen = s.operand(i, 1, 0)
        whole = (s.operand(i, -1, 0)[0], s.operand(chosen[1] + 1, 1, 0)[1])
        yield s.replace(whole, s.slice(chosen))


def missing_guard(s: Source) -> Iterator[Edit]:
    for _, call, arguments in s.calls("min|minimum|fminf|max|maximum|fmaxf"):
        if len(arguments) == 2 and not re.match(r"axis|\d$", s.slice(arguments[1])):
            yield from (s.replace(call, s.slice(argument)) for argument in arguments)
    for i in s.find("if"):
        first, last = s.statement_of[i]
        if s.python:
            header_end = last
            end = header_end + 1
            while end < len(s.tokens) and len(s.indent(end)) > len(s.indent(first)):
                end += 1
            body, after = (header_end + 1, end - 1), end
        else:
            braces = s.controlled(s.partner[i + 1])
            inner = s.words[braces[0]] == "{"
            body, after = (braces[0] + inner, braces[1] - inner), braces[1] + 1
        if i != first or s.words[after] in ("else", "elif"):
            continue
        if s.words[body[0]] in ("return", "continue", "break"):
            yield from s.delete((i, after - 1))
        elif s.words[body[0]] != "raise" and s.slice(body).count("\n") < 3:
            text = s.slice(body).replace("\n" + s.indent(body[0]), "\n" + s.indent(i))
            yield s.replace((i, after - 1), text)


def wrong_fills(s: Source, padding: bool) -> Iterator[Edit]:
    """Other values for minus infinity and zero: either those that pad, or those that start."""

    def pads(offset: int) -> bool:
        before = s.text[s.text.rfind("\n", 0, offset) : offset]
        return bool(re.search(r"other=|where\(| \? ", before))

    suffix = "" if s.python else "f"
    edits = [
        *s.substitute(MINUS_INFINITY, f"0.0{suffix}", f"-1e4{suffix}"),
        *s.substitute(r"(?:(?<=[=:,] )|(?<=other=))0\.0(f?)\b", r"1.0\1"),
    ]
    return (edit for edit in edits if pads(edit[0]) == padding)


def padding_value(s: Source) -> Iterator[Edit]:
    yield from wrong_fills(s, padding=True)
    yield from s.substitute(r""", other=-?float\(["']-?inf["']\)""", "")


def initial_value(s: Source) -> Iterator[Edit]:
    yield from wrong_fills(s, padding=False)
    yield from s.substitute(r"torch\.zeros", "torch.empty")
    yield from s.substitute(r"tl\.zeros\(([\[(].*?[\])]), ", r"tl.full(\1, 1.0, ")
    yield from s.substitute(r"""\) - float\(["']inf["']\)""", ")")
    yield from s.substitute(r"\] = \{[0.f]*\};", "];")


def missing_reset(s: Source) -> Iterator[Edit]:
    for first, last in s.statements:
        text = s.slice((first, last))
        if re.search(r"\] = 0(\.0?f?)?;|\b(memset|cudaMemset\w*|fill|fill_n|zero_)\(", text):
            yield from s.delete((first, last))
        if s.python or not re.fullmatch(r"\w+ \w+(\[\w+\])* = (0\.0f?|-INFINITY|\{\});", text):
            continue
        # The declaration moves out of its loop, so it is initialised only once.
        loop = s.partner.get(s.enclosing(first, "{") - 1, 0) - 1
        if s.words[loop] == "for" and loop in s.statement_of:
            start, (own_start, own_end) = (
                s.whole_lines((loop, loop))[0],
                s.whole_lines((first, last)),
            )
            yield start, own_end, f"{s.indent(loop)}{text}\n{s.text[start:own_start]}"


def stride(s: Source) -> Iterator[Edit]:
    yield from s.confuse(lambda v: bool(STRIDE_NAME.search(v.name)))
    for _, call, arguments in s.calls("stride"):
        if m := re.fullmatch(r"(\w+)\.stride\((-?\d)\)", s.slice(call)):
            axis = int(m[2])
            yield s.replace(arguments[0], str(axis - 1 if axis > 0 or axis == -1 else axis + 1))
            if axis in (0, -2):
                yield s.replace(call, f"{m[1]}.shape[{axis + 1}]")
    for i in s.operators("*"):
        if s.is_address(i):
            yield s.drop_right(i)


def offset(s: Source) -> Iterator[Edit]:
    for i in s.operators("+", "-"):
        if s.is_address(i) and s.slice(s.operand(i, 1)) != "1":
            yield s.drop_right(i)
            left = s.variable(s.operand(i, -1)[0])
            if s.words[i] == "+" and not (left and left.role == "pointer"):
                yield from s.drop_left(i)


def wrong_size(s: Source) -> Iterator[Edit]:
    return s.confuse(lambda v: v.role == "size" and not STRIDE_NAME.search(v.name))


def wrong_index(s: Source) -> Iterator[Edit]:
    return s.confuse(lambda v: v.role == "index" and not STRIDE_NAME.search(v.name))


def wrong_variable(s: Source) -> Iterator[Edit]:
    return s.confuse(lambda v: v.role not in ("size", "index") and not STRIDE_NAME.search(v.name))


def swapped(s: Source) -> Iterator[Edit]:
    def role(span: Span) -> str | None:
        if ".stride(" in s.slice(span):
            return "stride"
        roles = [v.role for i in range(span[0], span[1] + 1) if (v := s.variable(i))]
        return roles[0] if roles and s.words[span[0] + 1] != "=" else None

    for opener in s.find("("):
        arguments = s.arguments(opener)
        if re.search(r"min|max|load|store|for|range|div", s.words[opener - 1], re.I):
            continue
        for a, b in zip(arguments, arguments[1:], strict=False):
            if role(a) and role(a) == role(b):
                yield s.exchange(a, b)
    for i in s.operators("-"):
        left = s.operand(i, -1)
        if s.words[left[0] - 1] not in PRECEDENCE and s.slice(s.operand(i, 1)) != "1":
            yield s.exchange(left, s.operand(i, 1))
    yield from s.substitute(r"(\w+)\[(\w+)\]\[(\w+)\]", r"\1[\3][\2]")
    yield from s.substitute(r"(\w+), (\w+)((?:, \w+)* = \w+\.(?:shape|saved))", r"\2, \1\3")


def missing_update(s: Source) -> Iterator[Edit]:
    for first, last in s.statements:
        text = s.slice((first, last))
        reassigns = s.words[first + 1] == "=" and s.words[first] in [
            v.name for v in s.visible(first)
        ]
        updates = re.match(r"(for \(.*\) )?\w+(\[.*\])? [-+*/]= |\w+\[\w+\] = \w+;", text)
        calls = re.match(r"(?!__sync)\w+\(.*\);", text)
        if (reassigns and "contiguous" not in text) or updates or calls:
            yield from s.delete((first, last))


def missing_barrier(s: Source) -> Iterator[Edit]:
    for name, call, _ in s.calls("__syncthreads|__syncwarp|debug_barrier"):
        yield from s.delete(s.statement_of[call[0]])
        if name == "__syncthreads":
            yield s.replace(call, "__syncwarp()")


def statement_order(s: Source) -> Iterator[Edit]:
    """An update comes before a statement that needs the old value, or after one that doesn't."""

    def updated(span: Span) -> str | None:
        m = re.match(r"(\w+)(\[\w+\])? [-+*/]?= ", s.slice(span))
        return m[1] if m and m[1] in [v.name for v in s.visible(span[0])] else None

    for a, b in zip(s.statements, s.statements[1:], strict=False):
        simple = all(s.words[x[0]] not in KEYWORDS and s.words[x[1]] not in "{:" for x in (a, b))
        if not simple or b[0] != a[1] + 1 or s.indent(a[0]) != s.indent(b[0]):
            continue
        in_a, in_b = s.words[a[0] : a[1] + 1], s.words[b[0] : b[1] + 1]
        if updated(a) in in_b or updated(b) in in_a:
            yield s.exchange(a, b)


def missing_factor(s: Source) -> Iterator[Edit]:
    for i in s.operators("*", "/"):
        if not s.is_address(i):
            yield s.drop_right(i)
            if s.words[i] == "*":
                yield from s.drop_left(i)


def missing_term(s: Source) -> Iterator[Edit]:
    for i in s.operators("+", "-"):
        if not s.is_address(i):
            yield s.drop_right(i)
            if s.words[i] == "+":
                yield from s.drop_left(i)


def accumulation(s: Source) -> Iterator[Edit]:
    for i in s.find("+=", "*=", "="):
        first = s.statement_of[i][0]
        if s.enclosing(i, "(") >= first:
            continue
        target = s.variable(first)
        if s.words[i] != "=":
            if not (target and target.role == "pointer" and i == first + 1):
                yield s.replace((i, i), "=")
        elif s.words[i - 1] == "]" and target:
            yield s.replace((i, i), "+=")
    yield from s.rename({"atomic_add": "store"})
    yield from s.substitute(r"atomicAdd\(&(.+?\]), (.+)\);", r"\1 += \2;")


def operator(s: Source) -> Iterator[Edit]:
    table = both_ways(("+", "-"), ("&&", "||"), ("&", "|"), ("%", "//" if s.python else "/"))
    for i in s.operators(*table, "*", "/"):
        if s.words[i] in "*/" and not s.is_address(i):
            yield s.replace((i, i), "/" if s.words[i] == "*" else "*")
        elif s.words[i] in table and not (s.words[i] == "+" and s.is_address(i)):
            yield s.replace((i, i), table[s.words[i]])
    for i in s.find("-"):
        if not s.is_binary(i) and s.variable(i + 1):
            yield s.replace((i, i), "")


def constant(s: Source) -> Iterator[Edit]:
    for i in s.statement_of:
        if m := re.fullmatch(r"(\d+\.\d+)(f?)", s.words[i]):
            digits = m[1]
            if len(digits) > 4:
                yield s.replace((i, i), digits[:2] + digits[3] + digits[2] + digits[4:] + m[2])
                yield s.replace((i, i), f"{float(digits):.2g}{m[2]}")
            elif float(digits):
                yield from (s.replace((i, i), f"{float(digits) * f}{m[2]}") for f in (0.5, 2))
        elif m := re.fullmatch(r"1e-(\d+)(f?)", s.words[i]):
            yield s.replace((i, i), f"1e-{int(m[1]) - 2}{m[2]}")
        elif s.words[i].isdigit() and int(s.words[i]) > 1 and s.words[i - 2] != "stride":
            yield from (s.replace((i, i), str(int(int(s.words[i]) * f))) for f in (0.5, 2))
    yield from s.rename(both_ways(("True", "False"), ("true", "false")))


def wrong_function(s: Source) -> Iterator[Edit]:
    table = both_ways(
        *[("exp", "exp2"), ("expf", "exp2f"), ("log", "log2"), ("logf", "log2f")],
        *[("sqrt", "rsqrt"), ("sqrtf", "rsqrtf"), ("min", "max"), ("minimum", "maximum")],
        *[("fminf", "fmaxf"), ("sinf", "cosf"), ("__shfl_xor_sync", "__shfl_down_sync")],
    ) | {"log1pf": "logf", "tanhf": "tanf", "sum": "max"}
    for name, call, arguments in s.calls(r"\w+"):
        at = s.partner[call[1]] - 1
        if name == "sum" and s.words[call[0]] != "tl":
            yield s.replace((at, at), "mean")
        elif name in table and not (name == "sqrt" and s.words[call[0]] != "tl"):
            yield s.replace((at, at), table[name])
        if re.fullmatch(r"f?absf?|sqrtf?|logf?|trans", name) and len(arguments) == 1:
            yield s.replace(call, s.slice(arguments[0]))


def precision(s: Source) -> Iterator[Edit]:
    yield from s.substitute(r"(tl|torch)\.float32", r"\1.float16", r"\1.bfloat16")
    yield from s.substitute(r"\.to\(tl\.float32\)", "")
    if s.python:
        yield from (s.replace((i, i), "//") for i in s.operators("/"))
    else:
        yield from s.substitute(r"double( \w+ =)", r"float\1")
        yield from s.substitute(r"1\.0f?( / \w+\b(?!\())", r"1\1")


def axis(s: Source) -> Iterator[Edit]:
    yield from s.substitute(r"(program_id\((?:axis=)?|axis=|dim=)0", r"\g<1>1")
    yield from s.substitute(r"(program_id\((?:axis=)?|axis=|dim=)[12]", r"\g<1>0")
    yield from s.substitute(r"\[:, None\]", "[None, :]")
    yield from s.substitute(r"\[None, :\]", "[:, None]")
    yield from s.substitute(r"shape\[0\]", "shape[1]")
    yield from s.substitute(r"shape\[-?1\]", "shape[0]")
    yield from s.substitute(r"(threadIdx|blockIdx)\.x", r"\1.y")
    yield from s.substitute(r"(threadIdx|blockIdx)\.[yz]", r"\1.x")
    yield from s.rename(both_ways(("blockDim", "gridDim")))


def parentheses(s: Source) -> Iterator[Edit]:
    for i in s.find("("):
        last = s.partner[i]
        groups = s.tokens[i - 1].kind == "symbol" and s.words[i - 1] not in (")", "]", ">", ">>>")
        binds = s.words[i - 1] == "-" or PRODUCT in (
            PRECEDENCE.get(s.words[i - 1]),
            PRECEDENCE.get(s.words[last + 1]),
        )
        if groups and binds and any(s.words[j] in "+-" for j in range(i + 2, last)):
            yield s.replace((i, last), s.slice((i + 1, last - 1)))


def assumed_contiguous(s: Source) -> Iterator[Edit]:
    for _, call, _ in s.calls("contiguous"):
        statement = s.statement_of[call[0]]
        if s.slice(statement) == f"{s.words[call[0]]} = {s.slice(call)}":
            yield from s.delete(statement)
        else:
            yield s.replace((call[1] - 3, call[1]), "")


RULES: list[Callable[[Source], Iterable[Edit]]] = [
    comparison,
    loop_range,
    off_by_one,
    tile_count,
    missing_mask,
    missing_guard,
    padding_value,
    initial_value,
    missing_reset,
    stride,
    offset,
    wrong_size,
    wrong_index,
    wrong_variable,
    swapped,
    missing_update,
    missing_barrier,
    statement_order,
    missing_factor,
    missing_term,
    accumulation,
    operator,
    constant,
    wrong_function,
    precision,
    axis,
    parentheses,
    assumed_contiguous,
]


def apply(text: str, faults: Iterable[Fault]) -> str:
    """The faults must not overlap."""
    for fault in sorted(faults, key=lambda f: -f.start):
        text = text[: fault.start] + fault.replacement + text[fault.end :]
    return text


def is_plausible(source: Source, fault: Fault) -> bool:
    """Rules out syntax errors, and what nobody writes, such as `x = x` or `x - x`."""
    text = apply(source.text, [fault])
    start, end = text.rfind("\n", 0, fault.start) + 1, fault.start + len(fault.replacement)
    changed = text[start : max(text.find("\n", end), end)]
    if text == source.text or re.search(r"(?<![\w.])(\w+) (= \1;?$|[-<] \1[;)])", changed, re.M):
        return False
    try:
        if source.python:
            ast.parse(text)
    except SyntaxError:
        return False
    return True


def candidates(text: str, python: bool, functions: Sequence[str] = ()) -> list[Fault]:
    """Every fault that the rules find in these functions, or in all. A method is `Class.name`."""
    source = Source(text, python, functions)
    faults: dict[Edit, Fault] = {}
    for rule in RULES:
        for start, end, replacement in rule(source):
            lines = (source.line(start), source.line(end - 1))
            fault = Fault(rule.__name__, start, end, replacement, lines)
            faults.setdefault((start, end, replacement), fault)
    return [fault for fault in faults.values() if is_plausible(source, fault)]


def pick(faults: Sequence[Fault], chance: random.Random) -> Fault:
    """Draws a kind, then a line and then a fault, so that common ones do not crowd out the rest."""
    groups: dict[str, dict[int, list[Fault]]] = defaultdict(lambda: defaultdict(list))
    for fault in faults:
        groups[fault.kind][fault.lines[0]].append(fault)
    lines = chance.choice(list(groups.values()))
    return chance.choice(chance.choice(list(lines.values())))


def describe(text: str, fault: Fault) -> tuple[str, str]:
    """The whole lines that a fault touches, before and after."""
    start = text.rfind("\n", 0, fault.start) + 1
    end = text.find("\n", fault.end - 1) + 1 or len(text)
    faulty = text[start : fault.start] + fault.replacement + text[fault.end : end]
    return text[start:end].rstrip("\n"), faulty.rstrip("\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kind", choices=[rule.__name__ for rule in RULES])
    parser.add_argument("--function", action="append", default=[])
    parser.add_argument("--list", action="store_true")
    options = parser.parse_args()

    text = options.file.read_text()
    faults = candidates(text, options.file.suffix == ".py", options.function)
    faults = [fault for fault in faults if options.kind in (None, fault.kind)]
    if not faults:
        parser.error(f"no such fault fits {options.file}")
    if not options.list:
        print(apply(text, [pick(faults, random.Random(options.seed))]), end="")
        return
    for fault in faults:
        before, after = (" ".join(lines.split()) for lines in describe(text, fault))
        print(f"{fault.lines[0]:4} {fault.kind:18} {before}  =>  {after}")


if __name__ == "__main__":
    main()
