from collections.abc import Callable

def install(
    allocate: Callable[[int, bool], int | None],
    dropped: dict[int, object],
    notify: Callable[[object], None],
    threshold: int,
    main_thread: int | None,
    /,
) -> None: ...
def suspend() -> None: ...
