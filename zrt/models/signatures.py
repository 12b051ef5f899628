"""Calling a loaded model's signatures."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any

from zrt.calls import futures
from zrt.calls.deadline import Deadline
from zrt.client.pipeline import run_pipeline
from zrt.formats.signatures import Signature, find_signature
from zrt.framework.errors import InvalidArgumentError, NotFoundError, OpError
from zrt.models.deployment import Deployment

Outputs = dict[str, Any]


class SignatureFunction:
    """A signature: call it with its inputs by name, to get its outputs by name."""

    def __init__(
        self, deployment: Deployment, signature: Signature, timeout: float | None = None
    ) -> None:
        self._deployment = deployment
        self._signature = signature
        self._timeout = timeout

    def options(self, *, timeout: float | None = None) -> SignatureFunction:
        """The same signature, whose calls each give up after `timeout` seconds."""
        Deadline.after(timeout)  # refuses a wrong one now
        return SignatureFunction(self._deployment, self._signature, timeout)

    def __call__(self, /, *unnamed: Any, **inputs: Any) -> Outputs:
        feeds, deadline = self._feeds(unnamed, inputs), Deadline.after(self._timeout)
        outputs: Outputs = self._deployment.run(self._signature, feeds, deadline)
        return outputs

    def submit(self, /, *unnamed: Any, **inputs: Any) -> Future[Outputs]:
        """Start a call and give its future, whose `cancel()` stops it."""
        try:
            return self._start(self._feeds(unnamed, inputs))
        except OpError as error:
            return futures.failed(error)

    def map(
        self,
        items: Iterable[Mapping[str, Any]],
        *,
        progress: bool = False,
        return_exceptions: bool = False,
    ) -> Iterator[Any]:
        """Make a call for each dict of inputs, several at once, and yield the outputs in order.

        With `return_exceptions`, a failed call yields its error.
        """
        if isinstance(items, Mapping):
            raise InvalidArgumentError(f"map takes a dict of inputs for each call: {self!r}")

        def start(item: Any) -> Future[Outputs]:
            if not isinstance(item, Mapping):
                raise InvalidArgumentError(
                    f"An item must be a dict of inputs, not {type(item).__name__}: {self!r}"
                )
            return self._start(self._signature.feeds(item))

        in_flight = self._deployment.calls_in_flight(self._signature)
        return run_pipeline(
            start, items, in_flight, progress=progress, return_exceptions=return_exceptions
        )

    def _feeds(self, unnamed: tuple[Any, ...], inputs: Mapping[str, Any]) -> dict[str, Any]:
        if unnamed:
            raise InvalidArgumentError(f"A signature takes its inputs by name: {self!r}")
        return self._signature.feeds(inputs)

    def _start(self, feeds: Mapping[str, Any]) -> Future[Outputs]:
        return self._deployment.submit(self._signature, feeds, Deadline.after(self._timeout))

    def __repr__(self) -> str:
        inputs, outputs = (
            "; ".join(f"{key}: {port}" for key, port in ports.items())
            for ports in (self._signature.inputs, self._signature.outputs)
        )
        return f"<{self._signature.name}({inputs}) -> ({outputs})>"


class _UnknownSignatureError(NotFoundError, KeyError):
    """Also a KeyError, as users of a mapping expect."""

    __str__ = NotFoundError.__str__


class Signatures(Mapping[str, SignatureFunction]):
    def __init__(self, deployment: Deployment, signatures: Mapping[str, Signature]) -> None:
        self._deployment = deployment
        self._signatures = signatures

    def __getitem__(self, name: str) -> SignatureFunction:
        try:
            return SignatureFunction(self._deployment, find_signature(self._signatures, name))
        except NotFoundError as error:
            raise _UnknownSignatureError(error.message) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._signatures)

    def __len__(self) -> int:
        return len(self._signatures)

    def __repr__(self) -> str:
        return repr(dict(self))
