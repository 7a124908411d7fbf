"""LLVM code to machine code, in this process."""

from functools import cache
from typing import Any

from llvmlite import binding

# The optimiser's time grows faster than the code. This much comes from some 3,000 lines.
MAX_OPTIMISED_CHARACTERS = 1_500_000
MAX_FULLY_OPTIMISED_CHARACTERS = 150_000


# An address is handed to compiled callers, which cannot keep its engine alive. So engines are kept here.
@cache
def _engine(code: str) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    level = 2 if len(code) < MAX_FULLY_OPTIMISED_CHARACTERS else 1
    target = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        opt=level, jit=True
    )
    module = binding.parse_assembly(code, binding.create_context())
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    if len(code) < MAX_OPTIMISED_CHARACTERS:
        passes = binding.create_pass_builder(
            target, binding.create_pipeline_tuning_options(speed_level=level)
        )
        passes.getModulePassManager().run(module, passes)
    engine = binding.create_mcjit_compiler(module, target)
    engine.finalize_object()
    return engine


def address_of(code: str, function: str) -> int:
    return _engine(code).get_function_address(function)
