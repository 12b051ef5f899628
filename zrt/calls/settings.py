"""Libraries' settings, read in the client and made the same in a process.

Those that a `with` block can change are *followed*: they are read at every submit, so each read
takes about a microsecond. The others are taken once, for a new Python; a fork has them already.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import operator
import os
import pickle
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from zrt.calls import after_import, internals
from zrt.calls.protocol import Settings

Values = dict[str, Any]

_PLAIN = type(None), bool, int, float, str
_REMOVED = object()
_SCHEDULERS = "scheduler", "pool"  # Dask's; the client's is of no use in a task
_DECIMAL = "prec", "rounding", "Emin", "Emax", "capitals", "clamp"
_decimal_fields = operator.attrgetter(*_DECIMAL)
_inference_modes: list[Any] = []


class Group(NamedTuple):
    """Each function is given the module. `write` gets only the values that differ."""

    module: str
    read: Callable[[Any], Values]
    write: Callable[[Any, Values], object]
    # Gives a function that is cheaper than `read`, and whose value changes when that one's does.
    probe: Callable[[Any], Callable[[], Any] | None] = lambda _: None


def _flat(nested: Values, prefix: str = "") -> Values:
    flat: Values = {}
    for name, value in nested.items():
        is_section = type(value) is dict and value
        flat |= _flat(value, f"{prefix}{name}.") if is_section else {f"{prefix}{name}": value}
    return flat


def _read_decimal(decimal: Any) -> Values:
    context = decimal.getcontext()
    return dict(zip(_DECIMAL, _decimal_fields(context), strict=True), traps=context.traps.copy())


def _probe_decimal(decimal: Any) -> Callable[[], object]:
    current = decimal.getcontext
    return lambda: (_decimal_fields(context := current()), context.traps.copy())


def _variable_set_by(function: Callable[..., object], **values: Any) -> Callable[[], Any] | None:
    """Reads the context variable in which the function keeps its settings, if there is one."""
    context = contextvars.Context()
    context.run(function, **values)
    return next(iter(context)).get if len(context) == 1 else None


def _write_decimal(decimal: Any, values: Values) -> None:
    for context in (decimal.getcontext(), decimal.DefaultContext):
        for name, value in values.items():
            setattr(context, name, value)


def _write_errors(numpy: Any, values: Values) -> None:
    if "call" in values:
        numpy.seterrcall(values.pop("call"))
    numpy.seterr(**values)


def _write_pandas(pandas: Any, values: Values) -> None:
    for name, value in values.items():
        with contextlib.suppress(KeyError):  # another version's
            pandas.set_option(name, value)


def _read_dask(dask: Any) -> Values:
    return _flat({k: v for k, v in dask.config.config.items() if k not in _SCHEDULERS})


def _write_dask(dask: Any, values: Values) -> None:
    for name in [name for name, value in values.items() if value is _REMOVED]:
        section, _, key = name.rpartition(".")
        (dask.config.get(section, {}) if section else dask.config.config).pop(key, None)
    dask.config.set({name: value for name, value in values.items() if value is not _REMOVED})


def _read_torch_modes(torch: Any) -> Values:
    return {
        "modes": (torch.is_inference_mode_enabled(), torch.is_grad_enabled()),
        "autocast": torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"),
        "dtype": torch.get_default_dtype(),
    }


def _write_torch_modes(torch: Any, values: Values) -> None:
    if "modes" in values:
        inference, grad = values["modes"]
        while _inference_modes:
            _inference_modes.pop().__exit__(None, None, None)
        if inference != torch.is_inference_mode_enabled():
            _inference_modes.append(torch.inference_mode(inference))
            _inference_modes[-1].__enter__()
        torch.set_grad_enabled(grad)
    if "autocast" in values:
        torch.set_autocast_enabled("cpu", bool(values["autocast"]))
        torch.set_autocast_cache_enabled(not values["autocast"])  # only a block's end empties it
        if values["autocast"]:
            torch.set_autocast_dtype("cpu", values["autocast"])
    if "dtype" in values:
        torch.set_default_dtype(values["dtype"])


_FOLLOWED = {
    "decimal": Group("decimal", _read_decimal, _write_decimal, _probe_decimal),
    "numpy errors": Group(
        "numpy",
        lambda numpy: numpy.geterr() | {"call": numpy.geterrcall()},
        _write_errors,
        lambda numpy: _variable_set_by(numpy.seterr, **numpy.geterr()),
    ),
    "numpy printing": Group(
        "numpy",
        lambda numpy: numpy.get_printoptions(),
        lambda numpy, values: numpy.set_printoptions(**numpy.get_printoptions() | values),
        lambda numpy: _variable_set_by(numpy.set_printoptions, **numpy.get_printoptions()),
    ),
    "pandas": Group(
        "pandas",
        lambda pandas: _flat(internals.pandas_options(pandas)),
        _write_pandas,
        lambda pandas: functools.partial(internals.pandas_options, pandas),
    ),
    "dask": Group("dask", _read_dask, _write_dask, lambda dask: lambda: dask.config.config),
    "sklearn": Group("sklearn", lambda m: m.get_config(), lambda m, values: m.set_config(**values)),
    "torch modes": Group("torch", _read_torch_modes, _write_torch_modes),
}


def _pair(module: str, get: str, put: str, *, spread: bool = False) -> Group:
    """A setting with a function that gives it, and another that sets it."""

    def write(found: Any, values: Values) -> None:
        operator.attrgetter(put)(found)(*(values[get] if spread else [values[get]]))

    return Group(module, lambda found: {get: operator.attrgetter(get)(found)()}, write)


def _attribute(module: str, name: str) -> Group:
    owner, _, last = name.rpartition(".")

    def write(found: Any, values: Values) -> None:
        setattr(operator.attrgetter(owner)(found) if owner else found, last, values[name])

    return Group(module, lambda found: {name: operator.attrgetter(name)(found)}, write)


def _each(module: str, read: Callable[[Any], Values], put: Callable[..., object]) -> Group:
    return Group(module, read, lambda found, values: [put(found, *v) for v in values.items()])


def _read_dialects(csv: Any) -> Values:
    fields = "delimiter doublequote escapechar lineterminator quotechar quoting skipinitialspace"
    return {
        name: {
            field: getattr(csv.get_dialect(name), field) for field in [*fields.split(), "strict"]
        }
        for name in csv.list_dialects()
    }


def chosen_torch_threads() -> int | None:
    """The number that the program gave to `torch.set_num_threads`, unless it is the default."""
    torch: Any = sys.modules.get("torch")
    if not hasattr(torch, "get_num_threads"):
        return None
    defaults = [str(len(os.sched_getaffinity(0))), str(torch.get_num_interop_threads())]
    given = [os.environ.get(name) for name in ("MKL_NUM_THREADS", "OMP_NUM_THREADS")]
    return None if str(count := torch.get_num_threads()) in defaults + given else count


_AT_START = {
    f"{group.module} {index}": group
    for index, group in enumerate(
        [
            _pair("sys", "get_int_max_str_digits", "set_int_max_str_digits"),
            _pair("sys", "getswitchinterval", "setswitchinterval"),
            _attribute("sys", "dont_write_bytecode"),
            _pair("gc", "get_threshold", "set_threshold", spread=True),
            _pair("calendar", "firstweekday", "setfirstweekday"),
            _pair("csv", "field_size_limit", "field_size_limit"),
            _each("csv", _read_dialects, lambda m, name, d: m.register_dialect(name, **d)),
            _pair("socket", "getdefaulttimeout", "setdefaulttimeout"),
            _each(
                "locale",
                lambda m: {"all": m.setlocale(m.LC_ALL)},
                lambda m, _, name: m.setlocale(m.LC_ALL, name),
            ),
            _each(
                "logging",
                lambda m: {m.getLevelName(n): n for n in m.getLevelNamesMapping().values()},
                lambda m, name, level: m.addLevelName(level, name),
            ),
            _each(
                "multiprocessing",
                lambda m: {"method": m.get_start_method(allow_none=True)},
                lambda m, _, method: m.set_start_method(method, force=True),
            ),
            _pair("numpy", "getbufsize", "setbufsize"),
            _pair("torch", "get_float32_matmul_precision", "set_float32_matmul_precision"),
            _pair("torch", "get_deterministic_debug_mode", "set_deterministic_debug_mode"),
            _pair("torch", "is_anomaly_enabled", "set_anomaly_enabled"),
            _pair("torch", "get_default_device", "set_default_device"),
            _attribute("torch", "backends.cudnn.benchmark"),
            _attribute("torch", "backends.cudnn.deterministic"),
            _attribute("torch", "backends.mkldnn.enabled"),
            _each(
                "torch",
                lambda _: {"threads": chosen_torch_threads()},
                lambda m, _, count: count and m.set_num_threads(count),
            ),
        ]
    )
}
_GROUPS = _FOLLOWED | _AT_START


class Followed:
    """The followed settings of the libraries that are imported now."""

    def __init__(self, before: Followed | None = None) -> None:
        self.packed: Settings = {}
        self.is_whole = True  # no library is in the middle of its import
        self._probes: list[Callable[[], Any]] = []
        self._seen: dict[str, Any] = {}
        for name, group in _FOLLOWED.items():
            if (module := sys.modules.get(group.module)) is not None:
                try:
                    self._add(name, group, module, before)
                except (AttributeError, TypeError):  # or it is a version with no such setting
                    self.is_whole &= not internals.is_being_imported(module)
        self._expected = list(self._seen.values())

    def _add(self, name: str, group: Group, module: Any, before: Followed | None) -> None:
        probe = group.probe(module) or functools.partial(group.read, module)
        seen = _copied(probe())
        if before is not None and name in before._seen and _are_equal(seen, before._seen[name]):
            self.packed[name] = before.packed[name]
        else:
            self.packed[name] = _packed(group.read(module))
        self._seen[name] = seen
        self._probes.append(probe)

    def is_current(self) -> bool:
        return self.is_whole and _are_equal([*map(operator.call, self._probes)], self._expected)


def at_start() -> Settings:
    packed: Settings = {}
    for name, group in _AT_START.items():
        if (module := sys.modules.get(group.module)) is not None:
            with contextlib.suppress(AttributeError):  # a version with no such setting
                packed[name] = _packed(group.read(module))
    return packed


def follow(new: Settings, old: Settings) -> None:
    """Make the changes from `old` to `new`, each once its library is imported."""
    for name, values in new.items():
        if values != (before := old.get(name, {})):
            group = _GROUPS[name]
            changed = {key: value for key, value in values.items() if before.get(key) != value}
            removed = before.keys() - values.keys() if name == "dask" else set()
            after_import.call(group.module, functools.partial(_write, group, changed, removed))


def forget_schedulers() -> None:
    """In a fork."""
    if config := sys.modules.get("dask.config"):
        for name in _SCHEDULERS:
            if not isinstance(config.config.get(name), str):
                config.config.pop(name, None)


def _write(group: Group, changed: dict[str, bytes], removed: set[str], module: Any) -> None:
    try:
        own, values = group.read(module), dict.fromkeys(removed, _REMOVED)
        for name, packed in changed.items():
            value = pickle.loads(packed)
            if name not in own or not _are_equal(own[name], value):
                values[name] = value
        if values:
            group.write(module, values)
    except Exception as error:  # such as a locale that this host lacks
        import warnings

        text = f"A setting of {group.module} could not be taken from the client: {error!r}"
        warnings.warn(text, RuntimeWarning, stacklevel=1)


def _packed(values: Values) -> dict[str, bytes]:
    packed = {}
    for name, value in values.items():
        with contextlib.suppress(Exception):  # a process keeps its own for what cannot be pickled
            packed[name] = pickle.dumps(value) if type(value) in _PLAIN else _by_value(value)
    return packed


def _by_value(value: Any) -> bytes:
    """A setting may be a function of the script's, such as a formatter."""
    import cloudpickle

    return bytes(cloudpickle.dumps(value))


def _copied(value: Any) -> Any:
    return {key: _copied(item) for key, item in value.items()} if type(value) is dict else value


def _are_equal(a: Any, b: Any) -> bool:
    try:
        return bool(a == b)
    except Exception:  # such as two arrays
        return False
