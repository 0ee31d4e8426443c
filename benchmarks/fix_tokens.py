"""Reads a kernel as tokens and variables, for the rules of benchmarks/fix_faults.py."""

import ast
import difflib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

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
        tops = ast.parse(self.text).body
        for top in tops:
            if isinstance(top, ast.If):  # As around the kernels for one version of Triton.
                tops += top.body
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
