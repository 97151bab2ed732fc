"""Translates a PTX module to C. Every register is a u64 of bits, and each instruction casts what it reads."""

import math
import re

from .instructions import Instruction, width

TOKEN = re.compile(r"\s*(?:([{}])|([\w$]+)\s*:(?!:)|\.(?:loc|file)\b[^\n]*|([^;]+);)")
FUNCTION = re.compile(
    r"\s*(?:\.(?:visible|weak|extern)\s+)*\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?([^{;]*)([{;])"
)
VARIABLE = re.compile(
    r"(?P<extern>\.extern\s+)?(?:\.(?:visible|weak)\s+)?\.(?P<space>global|const|shared|local|param)\s+"
    r"(?P<kind>(?:\.\w+\s+(?:\d+\s+)?)+)(?P<name>[\w$]+)(?P<sizes>(?:\[\d*\])*)\s*(?:=\s*(?P<values>.*))?",
    re.S,
)
COOPERATES = re.compile(r"\b(?:bar|barrier|shfl|vote|redux|match|mma)\.")
# CuPy's partition kernels have no __syncwarp, and count on a warp's lanes moving together.
NEEDS_LOCKSTEP = re.compile(r"\.entry \w*partition")


def c_name(name):
    return "v" + name.replace("%", "_").replace("$", "_S")


class Variable:
    def __init__(self, text):
        found = VARIABLE.fullmatch(text.strip())
        if not found:
            raise NotImplementedError(text)
        self.space, self.name, self.values, self.is_extern = found.group("space", "name", "values", "extern")
        self.bits = width(re.search(r"\.([busf]\d+)", found["kind"])[1])
        self.count = math.prod(int(size or 0) for size in re.findall(r"\[(\d*)\]", found["sizes"]))
        self.size = self.count * self.bits // 8


class Module:
    def __init__(self, lockstep):
        self.lockstep = lockstep
        self.lines = ['#include "kernel.h"', "extern const char __ehdr_start[] HIDDEN, _end[] HIDDEN;"]
        self.lines.insert(0, '#define HIDDEN __attribute__((visibility("hidden")))')
        self.addresses = {}  # of variables, as C expressions
        self.slot_sizes = [0, 0]  # of shared memory, as in kernel.h
        self.tables = {}  # of branch targets

    def declare(self, text):
        variable = Variable(text)
        name = c_name(variable.name)
        if variable.space == "shared":
            slot = "DYNAMIC_SLOT" if variable.is_extern else len(self.slot_sizes)
            self.addresses[variable.name] = f"((u64){slot} * SLOT_BYTES)"
            self.slot_sizes.append(variable.size)
            return
        self.addresses[variable.name] = f"(u64){name}"
        storage = "static " if variable.space in ("global", "const") else ""
        values = re.sub(r"generic\(([^)]*)\)", r"\1", variable.values or "").strip("{} \n")
        values = f" = {{{', '.join(self.bits(value.strip()) for value in values.split(','))}}}" if values else ""
        self.lines.append(f"{storage}u{variable.bits} {name}[{variable.count}] __attribute__((aligned(16))){values};")

    def bits(self, operand):
        """An operand as a C expression for its bits."""
        if operand.startswith("!"):
            return f"!{self.bits(operand[1:])}"
        if re.fullmatch(r"0[fFdD][0-9a-fA-F]{8,16}", operand):
            return f"0x{operand[2:]}ull"
        if re.fullmatch(r"-?(0[xX][0-9a-fA-F]+|\d+)U?", operand):
            return f"({operand.rstrip('U')}ull)"
        if found := re.fullmatch(r"%(n?tid|n?ctaid)\.([xyz])", operand):
            return f"hc_place.{found[1]}[{'xyz'.index(found[2])}]"
        if found := re.fullmatch(r"([^+]+?)\s*\+\s*(.+)", operand):
            return f"({self.bits(found[1])} + {self.bits(found[2])})"
        return SPECIAL.get(operand) or self.addresses.get(operand) or c_name(operand)

    def function(self, header, ptx):
        """Translates the function that starts at `header`, and returns where it ends."""
        kind, results, name, parameters, directives, opening = header.groups()
        variables = [Variable(text) for text in f"{results or ''},{parameters or ''}".split(",") if text.strip()]
        names = [c_name(variable.name) for variable in variables]
        self.addresses.update({variable.name: f"(u64){c_name(variable.name)}" for variable in variables})
        if kind == "func":
            signature = f"static void {c_name(name)}({', '.join(f'void* {each}' for each in names)})"
            if opening == ";":
                external = ".extern" in header[0]
                self.lines.append(signature + (f' {{ hc_trap("a call to {name}"); }}' if external else ";"))
                return header.end()
            self.lines.append(signature + " {")
        else:
            self.lines.append(f"static void {c_name(name)}(char** arguments) {{")
            self.lines += [f"char* {each} = arguments[{at}];" for at, each in enumerate(names)]
        self.lines.append("u64 carry, v_;")
        end = self.block(ptx, header.end())
        self.lines.append("}")
        if kind == "entry":
            limit = re.search(r"\.(?:max|req)ntid\s+([\d, ]+)", directives)
            threads = math.prod(map(int, limit[1].split(","))) if limit else 1024
            sizes = ", ".join(str(variable.size) for variable in variables)
            self.lines.append(
                f'const Kernel kernel_{name} = {{{c_name(name)}, "{name}", {len(variables)}, (const int[]){{{sizes}}}, '
                f"{threads}, {{SLOT_SIZES}}, COOPERATES, __ehdr_start, _end}};"
            )
        return end

    def block(self, ptx, at):
        """Translates up to the closing brace. Labels belong to their block, as in PTX."""
        self.lines.append("{")
        opening = len(self.lines) - 1
        label = None
        while True:
            token = TOKEN.match(ptx, at)
            at = token.end()
            brace, new_label, statement = token.groups()
            if brace == "}":
                self.lines.append("}")
                return at
            if brace:
                at = self.block(ptx, at)
            elif new_label:
                label = new_label
                self.lines[opening] += f" __label__ {c_name(label)};"
                self.lines.append(f"{c_name(label)}:;")
            elif statement:
                self.statement(statement.strip(), label)

    def statement(self, text, label):
        if text.startswith(".reg"):
            for name in re.sub(r"^(\.\w+\s*)+", "", text).split(","):
                stem, _, count = name.strip().rstrip(">").partition("<")
                names = [f"{stem}{at}" for at in range(int(count))] if count else [stem]
                self.lines.append(f"u64 {', '.join(map(c_name, names))};")
                self.addresses.pop(stem, None)
        elif text.startswith(".branchtargets"):
            self.tables[label] = re.findall(r"[\w$]+", text)[1:]
        elif text.startswith("."):
            if not text.startswith(".pragma"):
                self.declare(text)
        else:
            guard, instruction = re.fullmatch(r"(?:@(\S+)\s+)?(.*)", text, re.S).groups()
            code = Instruction(instruction, self).code()
            if self.lockstep and re.match(r"(ld|st|bra)\b", instruction):
                self.lines.append(f"hc_step({len(self.lines)});")
            self.lines.append(f"if ({self.bits(guard)}) {{ {code} }}" if guard else f"{{ {code} }}")


SPECIAL = {
    "WARP_SZ": "32",
    "%laneid": "hc_place.laneid",
    "%warpid": "hc_place.warpid",
    "%lanemask_eq": "(1u << hc_place.laneid)",
    "%lanemask_lt": "((1u << hc_place.laneid) - 1)",
    "%lanemask_le": "((2u << hc_place.laneid) - 1)",
    "%lanemask_gt": "(-(2u << hc_place.laneid))",
    "%lanemask_ge": "(-(1u << hc_place.laneid))",
}


def translate(ptx):
    ptx = re.sub(r"//[^\n]*|/\*.*?\*/", "", ptx, flags=re.S)
    ptx = re.sub(r"^\s*\.(version|target|address_size|file)\b.*$", "", ptx, flags=re.M).rstrip()
    module, at = Module(bool(NEEDS_LOCKSTEP.search(ptx))), 0
    while at < len(ptx):
        if header := FUNCTION.match(ptx, at):
            at = module.function(header, ptx)
        else:
            end = ptx.index(";", at)
            module.statement(ptx[at:end].strip(), None)
            at = end + 1
    settings = [f"#define SLOT_SIZES {', '.join(map(str, module.slot_sizes))}"]
    settings += [f"#define COOPERATES {int(bool(COOPERATES.search(ptx)))}"]
    return "\n".join(settings + module.lines)
