"""Compiles IEC 61131-3 Structured Text to machine code that computes what OpenPLC v3 computes.

`syntax` parses, `declarations` lays out the memory, `translation` checks each unit while it writes LLVM
code, and `native` turns that into a C function. A `Machine` holds the state and runs the scans.
"""

from plc_programs.compiler.machine import Machine
from plc_programs.compiler.memory import Image
from plc_programs.compiler.program import Program, Variable, compile_program, load_program

__all__ = ["Image", "Machine", "Program", "Variable", "compile_program", "load_program"]
