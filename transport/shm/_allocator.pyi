from collections.abc import Callable

from zrt.framework.dtypes import Array

def address_of(array: Array, /) -> int: ...
def install(
    allocate: Callable[[int, bool], int | None],
    dropped: dict[int, object],
    notify: Callable[[object], None],
    threshold: int,
    main_thread: int | None,
    /,
) -> None: ...
def suspend() -> None: ...
