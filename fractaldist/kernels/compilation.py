"""The decorators that compile kernels, dispatch by type, and the disk cache of machine code."""

import contextlib
import functools
import hashlib
import inspect
import os
import pickle
import shutil
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import platformdirs
from llvmlite import ir
from numba import types
from numba.core import caching, cgutils, serialize
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, register_jitable, type_callable

from fractaldist.kernels.pipeline import CFunctionPipeline, EntryPipeline, KernelPipeline

# Kernels never allocate, so they need no reference counts. Division follows IEEE 754.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_KERNEL_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": KernelPipeline}


def _compile_kernel[F: Callable[..., Any]](function: F, **options: Any) -> F:
    dispatcher = numba.njit(**_KERNEL_OPTIONS, **options)(function)
    # numba would compile a specialization for each literal argument.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kwargs: resolve(
        tuple(map(types.unliteral, args)), kwargs
    )
    return cast(F, dispatcher)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only other kernels call."""
    # By default numba inherits `forceinline` from the caller, and inlines even large kernels.
    return _compile_kernel(function, forceinline=False)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """A kernel that LLVM must inline, as for small networks a call costs as much as its work."""
    return _compile_kernel(function, forceinline=True)


def ir_inlined[F: Callable[..., Any]](function: F) -> F:
    """A kernel that numba inlines into its callers' IR, and never compiles separately.

    For a function with one caller, that saves passing its arguments and a compilation.
    """
    return _compile_kernel(function, inline="always")


def jitable[F: Callable[..., Any]](function: F) -> F:
    """An `inlined` kernel that stays a plain function, so that a cached closure can capture it."""
    return cast(F, register_jitable(forceinline=True, **_KERNEL_OPTIONS)(function))


def generic[F: Callable[..., Any]](default: F) -> F:
    """Like `functools.singledispatch`, but resolved at compile time, for a named tuple's class.

    `default` is the kernel for classes that `register_kernels` has no entry for. A call compiles
    to a direct call of the selected kernel. Unlike a function argument, it can be cached on disk.
    """
    function = functools.singledispatch(inspect.unwrap(default))
    function.register(object, default)

    def select_kernel(first_type: Any) -> Any:
        return types.Dispatcher(function.dispatch(first_type.instance_class))

    @type_callable(function)
    def create_typer(context: Any) -> Any:
        @functools.wraps(function)
        def resolve_signature(*args: Any) -> Any:
            return context.resolve_function_type(select_kernel(args[0]), args, {})

        return resolve_signature

    @lower_builtin(function, types.VarArg(types.Any))
    def lower_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_function(select_kernel(signature.args[0]), signature)(builder, values)

    return cast(F, function)


def register_kernels(cls: type, kernels: dict[Any, Callable[..., Any]]) -> None:
    """For each `generic` function in `kernels`, set the kernel that implements it for `cls`."""
    for function, implementation in kernels.items():
        function.register(cls, implementation)


def entry_point[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls: on first use, cached on disk, without the GIL."""

    @functools.cache
    def create_dispatcher(type_names: str) -> Any:
        dispatcher = numba.njit(nogil=True, pipeline_class=EntryPipeline, **_OPTIONS)(function)
        # numba numbers a function's specializations on disk without a lock, so two processes
        # could swap theirs. With a directory for each, concurrent writers write the same bytes.
        dispatcher._cache = _open_cache(function, f"{function.__name__}-{type_names}")
        return dispatcher

    @functools.wraps(function)
    def call_dispatcher(*arguments: Any) -> Any:
        # Specializations differ in the class of a named tuple, or in that of its first field.
        tuples = [argument for argument in arguments if isinstance(argument, tuple)]
        selectors = [arguments[0], *tuples, *(fields[0] for fields in tuples if fields)]
        return create_dispatcher("-".join(type(value).__name__ for value in selectors))(*arguments)

    return cast(F, call_dispatcher)


def compile_c_function(function: Callable[..., None], signature: Any, name: str) -> Any:
    """Compile a function for `call_c_function`, which takes its `address`, and cache it on disk.

    `name` must be unique, as compiled code is looked up by name.
    """
    function.__qualname__ = name
    compiled = CFunc(
        function, (signature.args, signature.return_type), {}, _OPTIONS, CFunctionPipeline
    )
    compiled._cache = _open_cache(function, name)
    compiled.compile()
    return compiled


@intrinsic
def call_c_function(typing_context: Any, address: Any, *arguments: Any) -> Any:
    """Call the `compile_c_function` at an address, with arguments of exactly its types."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        call_arguments = cgutils.unpack_tuple(builder, values[1])
        prototype = ir.FunctionType(ir.VoidType(), [value.type for value in call_arguments])
        builder.call(builder.inttoptr(values[0], prototype.as_pointer()), call_arguments)
        return context.get_dummy_value()

    return types.none(types.intp, types.StarArgTuple.from_types(arguments)), generate


HAS_32_REGISTERS = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")
"""Whether numba compiles for a CPU with 32 registers of `Lanes`. It must change no result."""


@functools.cache
def get_cache_directory() -> Path:
    """The cache directory for this CPU and these sources.

    numba's own key would miss an edit to a callee in another file, and would let nodes with
    different CPUs and one home directory overwrite each other's code.
    """
    cpu = cpu_target.target_context.codegen().magic_tuple()
    digest = hashlib.sha256(repr((cpu, numba.__version__)).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("fractaldist")
    return Path(root, digest.hexdigest()[:16])


class _ChecksummedResults(caching.CompileResultCacheImpl):
    """Compiled code with a CRC-32, as LLVM would load corrupt machine code and crash."""

    def reduce(self, result: Any) -> tuple[bytes, int]:
        payload = serialize.dumps(super().reduce(result))
        return payload, zlib.crc32(payload)

    def rebuild(self, target_context: Any, reduced: tuple[bytes, int]) -> Any:
        payload, checksum = reduced
        if zlib.crc32(payload) != checksum:
            raise ValueError("the cached machine code does not match its checksum")
        return super().rebuild(target_context, pickle.loads(payload))


class _BestEffortCache(caching.FunctionCache):
    """numba's disk cache, in which a failed read or write costs only a compilation."""

    _impl_class = _ChecksummedResults

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # unpickling corrupt bytes can raise any exception
            shutil.rmtree(self.cache_path, ignore_errors=True)  # the next save replaces the files
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        # A full disk raises OSError. A corrupt index that could not be removed raises anything.
        with contextlib.suppress(Exception):
            super().save_overload(signature, result)


def _open_cache(function: Callable[..., Any], name: str) -> Any:
    """The disk cache of `function` in the subdirectory `name`, or none if that is not writable."""
    directory = get_cache_directory() / name
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return caching.NullCache()
    with global_compiler_lock:
        previous_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(directory)
        try:
            return _BestEffortCache(function)
        finally:
            numba.config.CACHE_DIR = previous_directory
