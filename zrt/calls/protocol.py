"""The messages that concern interpreters: their life, their output, and the calls that they make.

A call is a `Task` in `RunTasks`, and is done with its `Outcome` in `Finished`. A generator yields
`Item`s while it has credit, and gets more with another call. `Recall`, `Interrupt` and
`StopInterpreter` cancel; they go to the interpreter's supervisor, which needs no help from it.
"""

from __future__ import annotations

from typing import Literal, TypeAlias

import msgspec

from zrt.framework.failure import Failure
from zrt.transport.endpoint import Address
from zrt.values.payloads import Payload

# Libraries' settings: by group and by name, a pickle.
Settings: TypeAlias = dict[str, dict[str, bytes]]
# What a task does: call its function, as a task or as the initializer; make the actor with it; call
# that method of the actor; or go on with the generator that it began.
Role: TypeAlias = Literal["call", "initialize", "construct", "method", "resume"]
# How an interpreter is ended: as Python exits; by interrupting its call first; by SIGTERM; SIGKILL.
Stop: TypeAlias = Literal["close", "abort", "terminate", "kill"]

# How the report of a failed task starts, by what failed.
UNPICKLING_TASK = "Unpickling the task raised"
PICKLING_RESULT = "Pickling the task's result raised"


class Message(msgspec.Struct, tag=True, array_like=True, frozen=True, gc=False):
    pass


class Setup(Message, frozen=True):
    """What an interpreter takes from its owner, once."""

    owner: Address
    python: str
    script_file: bytes | None
    script_module: str | None  # under `python -m`
    argv: list[bytes]
    host: str
    pid: int
    is_near: bool  # whether the cluster has a worker on that host
    umask: int
    threads: int | None = None  # its share of the CPUs, unless a cluster decides that
    replica: int = 0
    script_line: int = 0  # where the script's top level was, if it was running
    imports_script: bool = False  # as under a spawn or forkserver `mp_context`
    script_classes: dict[str, str] = {}  # then: the identity of each, by its name
    settings: Settings = {}  # those that are not followed
    executor: int = 0  # among its owner's, from 1
    random_states: dict[str, int] = {}  # of an executor's owner's global generators
    gpus: list[str] = []  # the process's own
    # For `multiprocessing`:
    parent_name: str = "MainProcess"
    child_number: int = 0
    authkey: bytes | None = None  # a secret, so only a near cluster gets it


class Surroundings(Message, frozen=True):
    """What an interpreter takes from its owner again whenever it changes."""

    version: int
    path: list[bytes]
    directory: bytes
    log_levels: dict[str, int]
    log_disabled: int
    has_log_handlers: bool
    reloaded: dict[str, int]  # modules, each with the time of its file in nanoseconds
    recursion_limit: int
    settings: Settings
    streams: tuple[int, int]  # the numbers of the owner's stdout and stderr
    environment: dict[bytes, bytes] | None  # it may hold secrets, so only a near cluster gets it


class MemoryLimit(Message, frozen=True):
    """On an executor's values."""

    bytes: int | None = None  # by default, half of the host's
    folder: str | None = None  # for those that are spilled
    processes: int = 1  # that run its tasks
    sharers: int = 1  # the workers on a host, which keep values and share the limit


class Locator(Message, frozen=True):
    """How any process reaches an executor's runtime."""

    owner: int
    folder: str
    address: Address
    places: tuple[str, ...]  # one for each of its processes
    limit: MemoryLimit = MemoryLimit()  # a worker's


class InterpreterInfo(Message, frozen=True):
    address: Address
    worker: Address
    task: str
    pid: int

    @property
    def name(self) -> str:
        return f"{self.task}/interpreter:{self.address.rpartition('python')[2]}"


class InterpreterLoad(Message, frozen=True):
    address: Address
    busy: bool
    calls: int
    resident_bytes: int


class Wake(Message, frozen=True):
    """It only ends the reader's wait, or opens the connection."""


# From the master to a worker, and back.


class Launch(Message, frozen=True):
    address: Address
    runs_tasks: bool  # otherwise, a session's steps
    master: Address


class Launched(Message, frozen=True):
    address: Address
    pid: int


class StopInterpreter(Message, frozen=True):
    """From its owner to the master, from there to its worker, and from there to itself."""

    address: Address
    how: Stop = "close"


class Retire(Message, frozen=True):
    """Between a session's client and the master: new steps must use another interpreter."""

    owner: int
    address: Address


# Calls that run on after an abort. The interpreter's worker sees to them, since it needs no GIL.


class Interrupt(Message, frozen=True):
    """End this step's or this batch's call. One that has state gets a grace period."""

    address: Address
    call: int
    owner: int
    reply_to: Address


class Forbid(Message, frozen=True):
    """From its worker: the step must begin no more calls. The journal tells when it was read."""

    step: int
    number: int


class CallState(Message, frozen=True):
    """The answer to `Interrupt`. One that is `stuck` is followed by another if the call ends."""

    owner: int
    address: Address
    call: int
    stuck: bool


# What user code prints, logs and warns of.


class Output(Message, frozen=True):
    """`data` is text for a stream, and otherwise a pickle. `reply_to` gets an `OutputDone`."""

    kind: Literal["stdout", "stderr", "log", "warning", "flush"]
    data: bytes
    reply_to: Address | None = None
    number: int = 0
    stream: int = 0  # for text: one of `Surroundings.streams`


class OutputDone(Message, frozen=True):
    number: int
    is_error: bool  # the owner's filters make the warning one


# An executor's tasks.


class Task(Message, frozen=True):
    id: int
    function: int  # an index into the batch's functions
    arguments: Payload
    item: int = -1  # for the status
    role: Role = "call"
    credit: int | None = None  # for a generator: how many items it may make now. 0 closes it
    inputs: tuple[Payload, ...] = ()  # the values of the futures among its arguments
    puts: tuple[int, ...] = ()  # for each input, its id if it may be kept unpacked, or else 0


class RunTasks(Message, frozen=True):
    """A batch. The interpreter may end it early, and gets the next only after its `Finished`.

    `reply_to` gets that in the owner's place if it is small, and otherwise an empty one. If the
    batch comes again without a `reply_to`, the owner gets what was sent there.
    """

    batch: int
    functions: list[Payload]
    tasks: list[Task]
    names: list[str]  # of the functions
    reply_to: Address = ""
    setup: Setup | None = None
    locator: Locator | None = None
    surroundings: Surroundings | None = None
    new_parts: Payload | None = None  # a list of them, which it keeps until they are dropped
    dropped_parts: list[str] = []


class Trim(Message, frozen=True):
    """Values are being spilled: give back the memory that has been idle since the last `Trim`."""


class Forget(Message, frozen=True):
    """No more tasks will take this `put` value."""

    value: int


class Outcome(Message, frozen=True):
    """With a `failure`, the payload is the exception, if that could be pickled.

    With neither, the task is a generator that has used its credit.
    """

    payload: Payload | None
    start: int  # nanoseconds since the epoch
    end: int
    failure: Failure | None = None
    refs: tuple[int, ...] = ()  # the futures and actors in the value


class Item(Message, frozen=True):
    """What a generator has yielded. A message has the value's tensors."""

    address: Address
    task: int
    number: int
    payload: Payload
    refs: tuple[int, ...] = ()


class Finished(Message, frozen=True):
    """The outcomes of a batch's first tasks. If it is `running`, the next task is its last."""

    address: Address
    batch: int
    outcomes: list[Outcome]
    running: bool = False
    items: list[Item] = []  # from a dead interpreter's journal, since their messages may be lost
    step: int = 0  # likewise: how far the running task said that it had got


class Recall(Message, frozen=True):
    """To the worker: keep a batch's later tasks from starting, and answer with a `Finished`."""

    address: Address
    batch: int
    reply_to: Address


class AskStack(Message, frozen=True):
    """To the interpreter's supervisor, which answers with a `Stack`."""

    address: Address
    number: int
    reply_to: Address


class Stack(Message, frozen=True):
    number: int
    text: str  # as in a traceback; or why there is none


class Gone(Message, frozen=True):
    """A process has ended: a worker or an interpreter, with the cause, or a client."""

    address: Address
    cause: str = ""
    progress: Finished | None = None  # from an interpreter's journal
    owner: int = 0


# Large values on another host than their owner's stay with the worker there until they are needed.


class Keep(Message, frozen=True):
    """Tensors: the last outcome's value. The worker passes `finished` on once it has them."""

    owner: int
    value: int
    finished: Finished
    reply_to: Address
    limit: MemoryLimit


class Push(Message, frozen=True):
    owner: int
    value: int
    to: Address


class Value(Message, frozen=True):
    """The answer to `Push`, with the value as its tensors."""

    owner: int
    value: int
    failure: Failure | None = None


class DropValues(Message, frozen=True):
    owner: int
    values: list[int]


ForOwner: TypeAlias = CallState | Retire
ForSupervisor: TypeAlias = StopInterpreter | Interrupt | Recall | AskStack
ForWorker: TypeAlias = ForSupervisor | Launch | CallState | Keep | Push | DropValues
ForTasks: TypeAlias = RunTasks | Value | Forget | Trim | StopInterpreter
