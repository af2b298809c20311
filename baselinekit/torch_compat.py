"""Every private name of torch's that we use. A test checks that each is there, and that no other file has one."""

import ctypes
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from enum import Enum, auto
from functools import cache, partial, wraps
from typing import Any

import torch
import torch.jit._builtins
import torch.utils._device
import torch.utils._python_dispatch
import torch.utils._pytree

from baselinekit.tracing.patching import Patches

# Dispatch modes


class DispatchMode(torch.utils._python_dispatch.TorchDispatchMode):
    """A subclass sees each operation in `on_operation`."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it would import it, and that takes a second.

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.on_operation(function, types, args, kwargs or {})

    def on_operation(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


def without_dispatch_modes() -> AbstractContextManager[object]:
    """For our own looks at tensors, which no instrument is to see."""
    return torch.utils._python_dispatch._disable_current_modes()


def without_python_dispatch() -> AbstractContextManager[object]:
    """A quicker way for plain tensors alone. `is_in_dispatch_mode` stays as it is."""
    guard: AbstractContextManager[object] = torch._C._DisableTorchDispatch()
    return guard


def is_in_dispatch_mode() -> bool:
    return torch._C._len_torch_dispatch_stack() > 0


def without_function_overrides() -> AbstractContextManager[object]:
    """Neither a subclass's `__torch_function__` nor a mode's runs."""
    return torch._C.DisableTorchFunction()


def count_of_modes() -> tuple[int, int]:
    return torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()


# Operations


def schema_of(function: Any) -> Any:
    return function._schema


def without_python_wrapper(function: Any) -> Any:
    return function._op


def has_kernel(function: Any, dispatch_key: str) -> bool:
    name = function.name()
    return bool(
        torch._C._dispatch_has_kernel(name)
        and torch._C._dispatch_has_kernel_for_dispatch_key(name, dispatch_key)
    )


def run_in_parts(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Run a composite operation as the operations that it is made of."""
    return function._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def _has_python_kernel(function: Any, *dispatch_keys: str) -> bool:
    name = function.name().replace("::", "/")
    return any(f"{name}/{key}" in torch.library._impls for key in dispatch_keys)


def kernel_that_may_call_torch(function: Any, inputs: Sequence[torch.Tensor]) -> Callable[..., Any] | None:
    """That of a custom operation, if it is written in Python or registered for every device at once."""
    devices = {each.device.type.upper() for each in inputs} - {"CPU"}
    device = devices.pop() if devices else "CPU"
    if device not in ("CPU", "CUDA", "XPU") or any(each.layout is not torch.strided for each in inputs):
        return None
    # In torch's order of precedence. Calling a kernel that is not registered is a segmentation fault.
    keys = (device, "CompositeExplicitAutograd", "CompositeImplicitAutograd")
    key = next((each for each in keys if has_kernel(function, each)), None)
    if key is None or not (key == keys[-1] or _has_python_kernel(function, key)):
        return None
    return partial(function._op_dk, getattr(torch._C.DispatchKey, key))


def keep_native_composites_whole(patches: Patches, is_left_alone: Callable[[str], bool]) -> None:
    """Let dispatch modes see an operation of `m.def("name", &kernel)`, unless autograd has to take it apart.

    `is_left_alone` is asked about its namespace.
    """

    @cache
    def is_native_composite(function: Any) -> bool:
        if hasattr(function, "overloads"):
            return not is_left_alone(function._qualified_op_name.partition("::")[0]) and all(
                is_native_composite(getattr(function, each)) for each in function.overloads()
            )
        return (
            not is_left_alone(function.namespace)
            and has_kernel(function, "CompositeImplicitAutograd")
            and not _has_python_kernel(function, "CompositeImplicitAutograd", "")
        )

    def needs_autograd(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        arguments = torch.utils._pytree.tree_leaves((args, kwargs))
        is_learnt = any(isinstance(each, torch.Tensor) and each.requires_grad for each in arguments)
        return is_in_function_transform() or (torch.is_grad_enabled() and is_learnt)

    def replace_call(kind: Any) -> None:
        original = kind.__call__

        def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not is_in_dispatch_mode() or not is_native_composite(function) or needs_autograd(args, kwargs):
                return original(function, *args, **kwargs)
            with torch._C._AutoDispatchBelowAutograd():
                return original(function, *args, **kwargs)

        patches.replace(kind, "__call__", call)

    replace_call(torch._ops.OpOverloadPacket)
    replace_call(torch._ops.OpOverload)


def replace_higher_order_operations(patches: Patches, by_name: Mapping[str, Callable[..., Any]]) -> None:
    """Where a dispatch mode is on, call these functions in their place, above autograd."""
    original = torch._ops.HigherOrderOperator.dispatch

    def dispatch(operation: Any, dispatch_key: Any, /, *args: Any, **kwargs: Any) -> Any:
        if operation.name() in by_name and is_in_dispatch_mode() and not is_making_a_graph():
            return by_name[operation.name()](*args, **kwargs)
        return original(operation, dispatch_key, *args, **kwargs)  # type: ignore[no-untyped-call]

    patches.replace(torch._ops.HigherOrderOperator, "dispatch", dispatch)


def dense_flex_attention(*args: Any, **kwargs: Any) -> Any:
    """torch's own, in plain operations."""
    from torch._higher_order_ops.flex_attention import sdpa_dense

    return sdpa_dense(*args, **kwargs)


def allow_flex_attention_anywhere(patches: Patches) -> None:
    """It refuses tensors on the CPU that require a gradient."""

    def allow(module: Any) -> None:
        patches.replace(module, "_validate_device", lambda *_: None)

    patches.when_imported("torch.nn.attention.flex_attention", allow)


def overriding_kernels() -> AbstractContextManager[Any]:
    """Gives a `torch.library.Library`, whose kernels go when the block ends."""
    library: AbstractContextManager[Any] = torch.library._scoped_library("aten", "IMPL")
    return library


def recurrent_networks() -> Any:
    """The namespace from which `nn.LSTM` and its like take their functions."""
    return torch._VF


def update_loss_scale(*arguments: Any) -> None:
    torch._amp_update_scale_(*arguments)


_PROXY, _FAKE = torch._C._TorchDispatchModeKey.PROXY, torch._C._TorchDispatchModeKey.FAKE


def is_making_a_graph() -> bool:
    """As `torch.export` and `torch.func.linearize` do."""
    return torch._C._get_dispatch_mode(_PROXY) is not None or torch._C._get_dispatch_mode(_FAKE) is not None


@contextmanager
def with_settable_backends() -> Iterator[None]:
    """Importing torch's own test utilities, as many suites do, forbids assignments to `torch.backends.cudnn`."""
    with torch.backends.__allow_nonbracketed_mutation():
        yield


@contextmanager
def without_fused_recurrent_kernels() -> Iterator[None]:
    were_enabled = torch._C._get_mkldnn_enabled(), torch._C._get_cudnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    torch._C._set_cudnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(were_enabled[0])
        torch._C._set_cudnn_enabled(were_enabled[1])


def replace_builtin(patches: Patches, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace one of torch's functions, so that TorchScript, subclasses and `with torch.device(...)` still know it."""
    torch.utils._device._device_constructors()  # It remembers the functions that it first sees.
    original = getattr(owner, name)

    @wraps(wrapper)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not any(map(_is_subclass, (*args, *kwargs.values()))):
            return wrapper(*args, **kwargs)
        with Patches() as meanwhile:  # `__torch_function__` gets the original, and looks it up to compare.
            meanwhile.replace(owner, name, original)
            return wrapper(*args, **kwargs)

    patches.replace(owner, name, replacement)
    torch.jit._builtins._register_builtin(replacement, f"aten::{name}")
    patches.callback(torch.jit._builtins._get_builtin_table().pop, id(replacement))  # type: ignore[no-untyped-call]


def _is_subclass(value: object) -> bool:
    return isinstance(value, torch.Tensor) and type(value) not in (torch.Tensor, torch.nn.Parameter)


# Tensors


def is_zero_tensor(tensor: torch.Tensor) -> bool:
    """Forward-mode differentiation makes these. They have no memory, so reading one is a segmentation fault."""
    return tensor._is_zerotensor()


def has_own_dispatch(kind: type[torch.Tensor]) -> bool:
    """Whether a subclass turns each operation into others, as one that wraps tensors does."""
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def has_own_memory(tensor: torch.Tensor) -> bool:
    """Sparse, meta and zero tensors have none, nor has a subclass that wraps others."""
    is_dense = tensor.layout is torch.strided and not tensor.is_nested
    return is_dense and not (has_own_dispatch(type(tensor)) or tensor.is_meta or is_zero_tensor(tensor))


_READ_ONLY = 0x100
_view_of_memory = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)


def memory_at(address: int, size: int) -> memoryview:
    memory: memoryview = _view_of_memory(address, size, _READ_ONLY)
    return memory


def memory_of(tensor: torch.Tensor) -> memoryview:
    """From its first element to its last, on the CPU. `numpy()` would forbid resizing it from then on."""
    if not (tensor.numel() and has_own_memory(tensor) and tensor.untyped_storage().nbytes()):
        return memoryview(b"")
    if tensor.is_contiguous():
        return memory_at(tensor.data_ptr(), tensor.nbytes)
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return memory_at(tensor.data_ptr(), (last + 1) * tensor.itemsize)


def negated_view(tensor: torch.Tensor) -> torch.Tensor:
    return torch._neg_view(tensor)


def is_inverse_transform(transform: object) -> bool:
    return type(transform) is torch.distributions.transforms._InverseTransform


# Autograd and transforms


def running_backward_node() -> Any:
    """None outside a backward pass."""
    return torch._C._current_autograd_node()


def number_of_node(node: Any) -> int:
    return int(node._sequence_nr())


def number_of_latest_node() -> int:
    return torch._C._autograd._get_sequence_nr() - 1


def is_in_function_transform() -> bool:
    """Such as `torch.vmap` or `torch.func.grad`."""
    return bool(torch._C._are_functorch_transforms_active())


def without_function_transforms() -> AbstractContextManager[object]:
    return torch._C._DisableFuncTorch()


def outside_function_transforms(tensor: torch.Tensor) -> torch.Tensor:
    """The plain tensor behind the wrappers that such transforms put around one."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


# What a test hands to torch and gets back

COMPILED_CALLS = "torch._dynamo.eval_frame"
MODULE_CALL: Callable[..., Any] = torch.nn.Module._call_impl
"""What calling a module comes to, unless it is compiled."""
_compilers_callback = getattr(
    torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: None
)  # From torch 2.6.


def set_module_call(call: Callable[..., Any]) -> None:
    torch.nn.Module._call_impl = call  # type: ignore[method-assign]


def are_values_stand_ins() -> bool:
    """Whether code runs within a compiled function, a trace or a transform, and so is not what it seems."""
    return bool(
        _compilers_callback()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or is_making_a_graph()
    )


def is_compiled_node(node: Any) -> bool:
    return bool(node.name() == "CompiledFunctionBackward")


def own_parameters(module: torch.nn.Module) -> Iterable[tuple[str, torch.Tensor | None]]:
    return module._parameters.items()


def own_buffers(module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor | None, bool]]:
    """Each with whether `state_dict` has it."""
    for name, buffer in module._buffers.items():
        yield name, buffer, name not in module._non_persistent_buffers_set


def count_of_writes(tensor: torch.Tensor) -> int:
    """It leaves out those through `.data`."""
    return 0 if tensor.is_inference() else tensor._version


def as_plain_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """For a subclass that has memory of its own."""
    with torch._C.DisableTorchFunctionSubclass():
        return tensor.as_subclass(torch.Tensor)


# Ranks


class Exchange(Enum):
    """The kinds of operation that `torch.distributed` adds."""

    COLLECTIVE = auto()
    SEND = auto()
    RECEIVE = auto()
    NO_VALUES = auto()
    """It only waits, or wraps a tensor that is on its way."""
    COPY_OF_FSDP = auto()
    UNPAIRED = auto()
    """A twin that went the same way could not be paired with its tensor."""


_EXCHANGES: dict[str, Exchange] = {
    "c10d::send": Exchange.SEND,
    "c10d::recv_": Exchange.RECEIVE,
    **dict.fromkeys(("c10d::barrier", "c10d::monitored_barrier_", "c10d::check_for_nan"), Exchange.NO_VALUES),
    "_c10d_functional::wait_tensor": Exchange.NO_VALUES,
    "_c10d_functional::_wrap_tensor_autograd": Exchange.NO_VALUES,
    "_dtensor::shard_dim_alltoall": Exchange.COLLECTIVE,
    "c10d::recv_any_source_": Exchange.UNPAIRED,
    **{f"_c10d_functional::{name}": Exchange.UNPAIRED for name in ("isend", "irecv", "batch_p2p_ops")},
}
_EXCHANGES_BY_NAMESPACE = {
    "c10d": Exchange.COLLECTIVE,
    "_c10d_functional": Exchange.COLLECTIVE,
    "fsdp": Exchange.COPY_OF_FSDP,
}


@cache
def exchange_of(function: Any) -> Exchange | None:
    """None for any other operation."""
    name = function._schema.name if hasattr(function, "_schema") else ""
    return _EXCHANGES.get(name, _EXCHANGES_BY_NAMESPACE.get(name.partition("::")[0]))


def written_by_exchange(function: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """The arguments that a collective writes to. The schemas of `c10d` do not say, but it is always the first."""
    if "out" in kwargs:
        return [kwargs["out"]]
    return [args[0]] if function._schema.name.endswith("_") else []


def run_to_its_end(collective: Any, *args: Any, **kwargs: Any) -> Any:
    """The result is still one to wait for, and waiting changes nothing."""
    result = collective(*args, **kwargs)
    if collective.namespace != "c10d":
        for tensor in result if isinstance(result, list) else [result]:
            torch.ops._c10d_functional.wait_tensor(tensor)
        return result
    work = result[-1] if isinstance(result, tuple) else result
    if unboxed := work is not None and torch.distributed.Work.unbox(work):
        unboxed.wait()
    if unboxed and "reduce_scatter" in collective.name():  # gloo copies the result again at each wait.
        done: torch.futures.Future[Any] = torch.futures.Future()
        done.set_result(args[0] if isinstance(args[0], list) else [args[0]])
        work = torch._C._distributed_c10d._create_work_from_future(done).boxed()  # type: ignore[attr-defined]
    return (*result[:-1], work) if isinstance(result, tuple) else work


def run_copy_of_fsdp(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Its kernel is Python that calls ordinary operations, the same for all devices."""
    return function._op_dk(torch._C.DispatchKey.CPU, *args, **kwargs)


def is_distributed_kind(kind: type) -> bool:
    """DTensor, or the tensor that a functional collective returns."""
    return kind.__module__.startswith("torch.distributed") and issubclass(kind, torch.Tensor)


def is_dtensor(value: object) -> bool:
    return is_distributed_kind(type(value)) and hasattr(value, "device_mesh")


def when_arrived(value: Any) -> Any:
    """The plain tensor, if it is the result of a functional collective."""
    return (
        value.trigger_wait() if is_distributed_kind(type(value)) and hasattr(value, "trigger_wait") else value
    )


def file_store(path: str, ranks: int) -> Any:
    return torch.distributed.FileStore(path, ranks)  # type: ignore[attr-defined]


def replace_tcp_store(patches: Patches, store_for: Callable[[int, int], object]) -> None:
    """Have `env://` and `tcp://` take their store from a function of the port and the number of ranks."""

    def create(host: str, port: int, rank: int, world_size: int, *_: object, **__: object) -> object:
        return store_for(port, world_size)

    patches.replace(sys.modules["torch.distributed.rendezvous"], "_create_c10d_store", create)


def target_of(process: Any) -> tuple[Any, tuple[Any, ...]]:
    """The function that a `multiprocessing.Process` is to run, and its arguments, also behind `spawn`."""
    target, args = process._target, process._args
    return (args[0], (args[1], *args[2])) if number_of_spawned(target, args) is not None else (target, args)


def number_of_spawned(target: object, args: Any) -> int | None:
    """None unless these are the target and the arguments of a process that `torch.multiprocessing.spawn` has made."""
    return int(args[1]) if target is sys.modules["torch.multiprocessing.spawn"]._wrap else None


# The compiler, which is slow to import and so is only looked for

COMPILER = "torch._dynamo"
COMPILER_CONFIG = "torch._inductor.config"
_COMPILER_COUNTERS, _COMPILER_METRICS = "torch._dynamo.utils", "torch._inductor.metrics"


def eagerly() -> AbstractContextManager[object]:
    """Compiled functions keep their wrappers, and run as plain Python. `set_stance` came with torch 2.6."""
    if hasattr(torch.compiler, "set_stance"):
        stance: AbstractContextManager[object] = torch.compiler.set_stance("force_eager")
        return stance
    disabled: AbstractContextManager[object] = sys.modules[COMPILER].config.patch(disable=True)
    return disabled


def count_of_compilations() -> int:
    dynamo, inductor = sys.modules.get(_COMPILER_COUNTERS), sys.modules.get(_COMPILER_METRICS)
    graphs = dynamo.counters["stats"]["unique_graphs"] if dynamo else 0
    return int(graphs + (inductor.generated_kernel_count if inductor else 0))


# TF32, for which torch 2.9 has added a second kind of setting

HAS_FP32_PRECISION = hasattr(torch.backends, "fp32_precision")


def precision_on_cpus() -> str:
    """That of float32 matrix products."""
    if HAS_FP32_PRECISION:
        return str(torch._C._get_fp32_precision_getter("mkldnn", "matmul"))
    return torch.get_float32_matmul_precision()


def keep_tf32_settings_in_step(patches: Patches) -> None:
    """torch raises wherever it finds the two kinds of setting at odds, as `cudnn.flags()` does."""
    set_precision = torch._C._set_fp32_precision_setter

    def before_setting(backend: str, operation: str, precision: str) -> None:
        if backend == "mkldnn" or operation == "matmul":
            return
        own = [torch._C._get_fp32_precision_getter("cuda", each) for each in ("conv", "rnn")]
        if precision == "tf32" and "tf32" not in own:
            torch._C._set_cudnn_allow_tf32(True)
            if operation == "all":
                set_precision("cuda", "conv", "none")
                set_precision("cuda", "rnn", "none")

    patches.call_before(torch._C, "_set_fp32_precision_setter", before_setting)
