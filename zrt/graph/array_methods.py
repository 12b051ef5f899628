"""The operators and methods of a numpy array, for values that exist only in a run.

Each one calls the builder that `zrt.graph.arrays` has registered for the same numpy function.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Protocol, TypeVar

import numpy as np

from zrt.framework import dtypes
from zrt.framework.dtypes import DType
from zrt.framework.plain_arrays import check_plain_array
from zrt.graph.origins import USE_PY_FUNC, UnsupportedError, cited, unsupported
from zrt.graph.static import Dims

Builder = TypeVar("Builder", bound=Callable[..., Any])
Result = TypeVar("Result")

_BUILDERS: dict[Any, Callable[..., Any]] = {}
_OPERANDS = (int, float, complex, list, tuple, range, str, bytes)
PYTHON_NUMBERS = (int, float, complex)  # by exact type: np.float64 is a float, but not a weak one


def implements(*functions: Any) -> Callable[[Builder], Builder]:
    """Have these numpy functions call the decorated one when they are given a tensor."""

    def register(builder: Builder) -> Builder:
        _BUILDERS.update(dict.fromkeys(functions, builder))
        return builder

    return register


def supported_functions() -> list[Any]:
    return list(_BUILDERS)


def is_weak(value: Any) -> bool:
    """Whether `value` takes the dtype of the arrays that it meets, as a Python number does."""
    return value._weak if isinstance(value, ArrayMethods) else type(value) in PYTHON_NUMBERS


class Method(Protocol):
    """For the type checker: a method that gives the `Result` of the class that it is called on."""

    def __call__(self, instance: Any, /, *args: Any, **options: Any) -> Any: ...

    def __get__(self, instance: ArrayMethods[Result], owner: Any, /) -> Callable[..., Result]: ...


def _method(function: Callable[..., Any]) -> Method:
    return lambda self, *args, **options: self._call(function, (self, *args), options)


def _operator(ufunc: Callable[..., Any], reflected: bool = False) -> Method:
    def method(self: ArrayMethods[Any], *others: Any) -> Any:
        if others and not (isinstance(others[0], _OPERANDS) or hasattr(others[0], "__array__")):
            return NotImplemented
        if others and ufunc is np.multiply and isinstance(others[0], np.matrix):
            raise UnsupportedError(
                cited("`*` with an np.matrix is ambiguous. Use @ or np.multiply.")
            )
        operands = (*others, self) if reflected else (self, *others)
        result = self._call(ufunc, operands, {})
        if self._weak and all(map(is_weak, others)):
            for tensor in result if isinstance(result, tuple) else (result,):
                tensor._weak = tensor.dtype != dtypes.BOOL
        return result

    return method


def assignment(target: Any, result: Any, operand: Any) -> Any:
    """The key of the builder that fits the result of `target += operand` to `target`."""
    raise NotImplementedError


def _in_place(plain: Method) -> Method:
    def method(self: ArrayMethods[Any], other: Any) -> Any:
        result = plain(self, other)
        # A numpy scalar is only rebound, and so is a Python number.
        if result is NotImplemented or self._weak or self._dims == ():
            return result
        return self._call(assignment, (self, result, other), {})

    return method


def _operators(ufunc: Callable[..., Any]) -> tuple[Method, Method, Method]:
    return _operator(ufunc), _operator(ufunc, reflected=True), _in_place(_operator(ufunc))


class ArrayMethods(Generic[Result]):
    """`Result` is the class of tensors."""

    __slots__ = ("_dims", "_weak", "dtype")
    dtype: DType
    _dims: Dims
    _weak: bool
    __pandas_priority__ = 10_000  # so that `series + tensor` comes to `__radd__`

    @property
    def name(self) -> str:
        raise NotImplementedError

    def _build(self, what: str, build: Callable[[], Any]) -> Any:
        """Run `build` so that it adds its nodes to this value's graph."""
        raise NotImplementedError

    def _call(self, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        def build() -> Any:
            builder = _BUILDERS.get(function)
            if builder is None:
                raise unsupported("This function")
            _check_operands((*args, *options.values()))
            given = {k: v for k, v in options.items() if v is not None or k not in ("out", "dtype")}
            try:
                return builder(*args, **given)
            except TypeError:
                _check_arguments(builder, args, given)
                raise

        name = function.__name__
        return self._build("Indexing" if name == "getitem" else f"numpy's {name}", build)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return self._call(function, args, options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if "out" in options:
            raise unsupported("Writing a result into an array (write `a = a + x` for `a += x`)")
        return self._call(ufunc if method == "__call__" else getattr(ufunc, method), args, options)

    def get_shape(self) -> Dims:
        """The static shape. None is an unknown size or an unknown rank."""
        return self._dims

    @property
    def shape(self) -> Any:
        """A tuple of ints, with a tensor for each unknown size. With an unknown rank, a tensor."""
        return self._call(np.shape, (self,), {})

    @property
    def ndim(self) -> Any:
        return self._call(np.ndim, (self,), {})

    @property
    def size(self) -> Any:
        return self._call(np.size, (self,), {})

    T = property(_method(np.transpose))
    mT = property(_method(np.matrix_transpose))
    real = property(_method(np.real))
    imag = property(_method(np.imag))

    all, any = _method(np.all), _method(np.any)
    sum, prod = _method(np.sum), _method(np.prod)
    min, max = _method(np.min), _method(np.max)
    argmin, argmax = _method(np.argmin), _method(np.argmax)
    mean, std, var = _method(np.mean), _method(np.std), _method(np.var)
    cumsum, cumprod = _method(np.cumsum), _method(np.cumprod)
    argsort, nonzero = _method(np.argsort), _method(np.nonzero)
    astype, copy = _method(np.astype), _method(np.copy)
    clip, round = _method(np.clip), _method(np.round)
    diagonal, trace, dot = _method(np.diagonal), _method(np.trace), _method(np.dot)
    flatten = ravel = _method(np.ravel)
    repeat, take = _method(np.repeat), _method(np.take)
    squeeze, swapaxes = _method(np.squeeze), _method(np.swapaxes)

    def conj(self) -> Any:
        return self._call(np.conjugate if self.dtype.kind == "c" else np.copy, (self,), {})

    conjugate = conj

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return self._call(np.reshape, (self, shape[0] if len(shape) == 1 else shape), options)

    def transpose(self, *axes: Any) -> Any:
        return self._call(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {})

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(operator.pow)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __divmod__, __rdivmod__ = _operator(np.divmod), _operator(np.divmod, reflected=True)
    __neg__, __pos__ = _operator(np.negative), _operator(np.positive)
    __abs__, __invert__ = _operator(np.absolute), _operator(np.invert)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__: Callable[..., Any] = _operator(np.equal)
    __ne__: Callable[..., Any] = _operator(np.not_equal)
    # Hashes differ whenever objects do, so a dict never falls back on `==`.
    __hash__ = object.__hash__

    def __getitem__(self, key: Any) -> Result:
        result: Result = self._call(operator.getitem, (self, key), {})
        return result

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise unsupported("Assigning to elements (np.where(mask, new, old) often serves)")

    def __len__(self) -> int:
        if not self._dims or self._dims[0] is None:
            raise self._no_value("length", "Use x.shape[0], or give the placeholder a shape.")
        return self._dims[0]

    def __iter__(self) -> Iterator[Result]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> NoReturn:
        raise self._no_value(
            "truth value", "Use zrt.cond, zrt.while_loop or np.where, and & | ~ for and, or, not."
        )

    def __index__(self) -> NoReturn:
        raise self._no_value(
            "value", f"For a shape, use np.zeros_like(x, shape=...) and its like. {USE_PY_FUNC}"
        )

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise self._no_value(
            "elements",
            "Fetch it with Session.run; join tensors with np.stack; index an array by a tensor "
            f"as zrt.constant(array)[i]. {USE_PY_FUNC} A masked or sparse array can be one of "
            "those inputs, as a zrt.Object.",
        )

    def __reduce__(self) -> NoReturn:
        raise self._no_value("value to pickle", "Pass it to py_func as one of the inputs.")

    def _no_value(self, what: str, advice: str) -> UnsupportedError:
        return UnsupportedError(cited(f"{self!r} has no {what} while the graph is built. {advice}"))

    if not TYPE_CHECKING:  # otherwise a misspelt attribute would pass the type check

        def __getattr__(self, name):
            if name[:1] != "_" and hasattr(np.ndarray, name):
                raise AttributeError(unsupported(f"ndarray.{name}").message)
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __repr__(self) -> str:
        kind, dtype = type(self).__name__.lower(), dtypes.name_of(self.dtype)
        shape = "unknown" if self._dims is None else self._dims
        return f"<zrt {kind} '{self.name}' shape={shape} dtype={dtype}>"


def _check_operands(values: Iterable[Any]) -> None:
    for value in values:
        if isinstance(value, list | tuple):
            _check_operands(item for item in value if type(item) not in PYTHON_NUMBERS)
        elif not isinstance(value, ArrayMethods):
            check_plain_array(value)
        elif value.dtype == dtypes.OBJECT:
            raise UnsupportedError(
                f"{value!r} holds a Python object, which is not an array. "
                "Work on it in a function: zrt.py_func(fn, [inputs])."
            )


def _check_arguments(builder: Callable[..., Any], args: Any, options: dict[str, Any]) -> None:
    try:
        inspect.signature(builder).bind(*args, **options)
    except TypeError as error:
        raise unsupported(f"This form of the call ({error})") from None
