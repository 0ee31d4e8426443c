"""Plants one small fault in a C, C++, CUDA or Triton source, for benchmarks/fix.py.

Usage: python3 benchmarks/fix_faults.py FILE [--seed N] [--kind KIND] [--function NAME]... [--list]

Prints the faulty source, or with --list every fault that could be planted. The rules work on tokens
and know nothing of any one kernel. A fault may be harmless or fail to compile, so try it first.
"""

import argparse
import ast
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fix_tokens import (
    CEIL_DIV_NAME,
    KEYWORDS,
    MINUS_INFINITY,
    PRECEDENCE,
    PRODUCT,
    STRIDE_NAME,
    Edit,
    Source,
    Span,
)


@dataclass(frozen=True)
class Fault:
    kind: str
    start: int
    end: int
    replacement: str
    lines: tuple[int, int]  # The first and the last that it touches, in the correct source.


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
            braces = s.controlled(s.partner[i + 1 + (s.words[i + 1] == "constexpr")])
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
