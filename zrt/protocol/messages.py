"""Every message of a cluster. Tensors travel beside a message, never inside it."""

from __future__ import annotations

import enum
from typing import TypeAlias

import msgspec

from zrt.calls import protocol
from zrt.calls.protocol import Gone as Gone
from zrt.calls.protocol import InterpreterInfo, Setup, Surroundings
from zrt.calls.protocol import Wake as Wake
from zrt.framework.failure import Failure
from zrt.transport.endpoint import Address

MASTER_INBOX = "master"
# After an abort or a deadline, a client waits this long for workers' reports, and no result counts
# later. It leaves a margin under the 0.1 s by which a deadline may be late.
LINGER_SECONDS = 0.08

Key: TypeAlias = tuple[str, str, str]  # a resource's device, container and name


class Message(msgspec.Struct, tag=True, array_like=True, frozen=True, gc=False):
    pass


# Requests. Each is answered with an `Answer`, by the master, by workers, or by both.


class Request(Message, frozen=True):
    call: int
    reply_to: Address


class Settings(Message, frozen=True):
    """What the master needs of a ConfigProto."""

    device_filters: tuple[str, ...] = ()
    soft_placement: bool = False
    optimize: bool = True
    isolated: bool = False
    compress: bool = False
    recovers: bool = False  # to it, what was lost before it used it never existed


class Extend(Request, frozen=True):
    """Add to a session's graph, or create it.

    The result is version `call`. It takes effect once a later request names it, so an extension
    that its client gave up on leaves no trace. Tensors: the GraphDef, the constants, and then a
    packed dict of `Function`s if there are any.
    """

    session: int
    version: int
    settings: Settings
    constants: tuple[str, ...] = ()
    lenient: bool = False  # a device that does not exist fails only the runs that need it


class MakePlan(Request, frozen=True):
    """Plan a run. The plan's id is `call`; each of its workers answers once it is ready."""

    session: int
    version: int
    feeds: tuple[str, ...]
    fetches: tuple[str, ...]
    targets: tuple[str, ...]
    setup: Setup | None = None  # if the graph has functions


class FindLayouts(Request, frozen=True):
    """Answered with the packed ways to save the graph in a checkpoint."""

    session: int
    version: int


class Grow(Request, frozen=True):
    """Start workers until each job has at least this many."""

    jobs: dict[str, int]
    gpus: tuple[int, ...] = ()  # the bytes of memory of each GPU that the workers are to have


class StartInterpreters(Request, frozen=True):
    """Start one on each of these tasks for an executor, which `CloseSession` closes."""

    owner: int
    tasks: tuple[str, ...]
    setup: Setup


class Describe(Request, frozen=True):
    pass


class Observe(Request, frozen=True):
    """To a worker: samples of its processes' status files, or the stack of one of them."""

    cursors: dict[str, tuple[int, int]] | None = None
    stack_of: int = 0  # a pid


class Reset(Request, frozen=True):
    pass


class DropContainer(Request, frozen=True):
    """Drop the variables of a graph that is gone. The master passes it on, and alone answers."""

    container: str


class OwnContainer(Message, frozen=True):
    """Drop this container when this process ends."""

    container: str
    pid: int
    pid_space: str


class OwnerEnded(Message, frozen=True):
    pid: int


class Register(Request, frozen=True):
    """Install plan `call` on a worker. Tensors: a packed dict of `Assignment`s by address."""

    session: int
    isolated: bool
    recovers: bool = False


class FeedInfo(Message, frozen=True):
    dtype: str
    shape: tuple[int, ...] | None


class Role(Message, frozen=True):
    """What one worker does in a plan."""

    task: str
    address: Address
    feeds: tuple[int, ...]
    fetches: tuple[int, ...]
    waits_for_start: bool  # otherwise the first tensor from a peer starts it
    reports: bool  # otherwise its success follows from that of the workers that it sends to
    has_session_state: bool = False  # which ends with the session
    has_shared_state: bool = False  # which does so only if the session is isolated


class PlanFunctions(Message, frozen=True):
    interpreters: tuple[InterpreterInfo, ...]
    with_state: tuple[Address, ...]
    may_wait: bool  # on a queue, so that its steps must not hold up those of other plans
    extra_calls: int  # how many more than one for each interpreter can run at once


class Started(Message, frozen=True):
    interpreters: tuple[InterpreterInfo, ...]


class PlanInfo(Message, frozen=True):
    feeds: tuple[FeedInfo, ...]
    roles: tuple[Role, ...]
    functions: PlanFunctions | None = None


class WorkerInfo(Message, frozen=True):
    task: str
    address: Address
    host: str
    pid: int | None  # None once it is no longer replaced
    ready: bool
    restarts: int
    devices: tuple[str, ...]
    memory_limit: int
    gpu_memory: tuple[int, ...] = ()


class ClusterStatus(Message, frozen=True):
    master_pid: int
    sessions: int
    workers: tuple[WorkerInfo, ...]
    resident_bytes: int
    interpreters: tuple[InterpreterInfo, ...] = ()


class Load(Message, frozen=True):
    """A worker's answer to `Describe`."""

    steps: int
    plans: int
    resources: int
    shared_bytes: int
    resident_bytes: int
    interpreters: tuple[protocol.InterpreterLoad, ...] = ()
    visible_gpus: tuple[str, ...] = ()
    follows: str = ""  # the machine whose clients give its interpreters their environment
    values: tuple[int, ...] = ()  # the `Usage` of the values that it keeps for executors, summed


class Observed(Message, frozen=True):
    samples: bytes = b""
    stack: str = ""


class Answer(Message, frozen=True):
    call: int
    sender: Address
    body: PlanInfo | ClusterStatus | Load | Observed | Started | None = None
    failure: Failure | None = None


# Notices, which get no answer.


class ReleasePlan(Message, frozen=True):
    session: int
    plan: int


class UsePlan(Message, frozen=True):
    """The plan's first step is starting, so its functions have state to lose."""

    session: int
    plan: int


class CloseSession(Message, frozen=True):
    session: int


class Suspect(Message, frozen=True):
    """These workers did not acknowledge an abort."""

    workers: tuple[Address, ...]


class Stop(Message, frozen=True):
    pass


class Ready(Message, frozen=True):
    worker: Address


class MarkLost(Message, frozen=True):
    """What the worker that this one replaces held: cluster-wide, and by session."""

    cause: str
    shared: tuple[Key, ...]
    private: dict[int, tuple[Key, ...]]


# Steps.


class Header(Message, frozen=True):
    step: int
    plan: int
    reply_to: Address
    deadline: float | None = None  # on the monotonic clock of the client's host
    traced: bool = False
    ordered: bool = False  # its interpreters all get a `Start`, and keep the order of those
    surroundings: Surroundings | None = None  # until a step of the plan has had them


class Start(Message, frozen=True):
    """Tensors: the values of `feeds`. If any is an object, `counts` is for `unflatten`."""

    header: Header
    feeds: tuple[int, ...]
    counts: tuple[int, ...] = ()


class PayloadKind(enum.IntEnum):
    TENSOR = 0
    SIGNAL = 1
    DEAD = 2
    VARIANT = 3
    PACKED = 4


class Deliver(Message, frozen=True):
    """A value from one worker to another. `iterations` has one count for each loop round it."""

    header: Header
    edge: int
    iterations: tuple[int, ...]
    kind: PayloadKind


class Abort(Message, frozen=True):
    """Stop a step. With no `reply_to`, no one waits for an answer or will open the results."""

    step: int
    reply_to: Address | None


class Span(Message, frozen=True):
    """One node, or one transfer, in a trace. Times are nanoseconds since the epoch."""

    node: str
    op: str
    device: str
    start: int
    end: int
    thread: int = 0
    to: str = ""
    nbytes: int = 0
    route: str = ""
    copies: int = 0
    note: str = ""


class Succeeded(Message, frozen=True):
    """Tensors: the worker's fetches."""

    step: int
    task: str
    counts: tuple[int, ...] = ()


class Failed(Message, frozen=True):
    step: int
    task: str
    failure: Failure
    is_root: bool = False  # even if its code is UNAVAILABLE


class Halted(Message, frozen=True):
    """The answer to `Abort`, with the nodes that were running or waiting."""

    step: int
    task: str
    pending: tuple[str, ...]


class Traced(Message, frozen=True):
    """Follows `Succeeded` in a traced step."""

    step: int
    task: str
    spans: list[Span]


ToMaster: TypeAlias = (
    Extend
    | MakePlan
    | FindLayouts
    | Grow
    | StartInterpreters
    | UsePlan
    | protocol.Launched
    | protocol.StopInterpreter
    | protocol.Retire
    | Describe
    | Reset
    | DropContainer
    | OwnContainer
    | OwnerEnded
    | Answer
    | ReleasePlan
    | CloseSession
    | Suspect
    | Ready
    | Gone
    | Stop
)
ToWorker: TypeAlias = (
    Start
    | Deliver
    | Abort
    | Register
    | Describe
    | Observe
    | Reset
    | DropContainer
    | ReleasePlan
    | Succeeded
    | Failed
    | Gone
    | protocol.ForWorker
    | CloseSession
    | MarkLost
    | Stop
)
ToInterpreter: TypeAlias = (
    Start
    | Deliver
    | Abort
    | Register
    | ReleasePlan
    | Wake
    | protocol.StopInterpreter
    | protocol.Forbid
)
Report: TypeAlias = Succeeded | Failed | Halted | Traced
ToClient: TypeAlias = Report | Answer | Gone | Wake | protocol.Output | protocol.ForOwner
