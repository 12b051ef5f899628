from collections.abc import Callable

def new_handler(
    allocate: Callable[[int, bool], int],
    dropped: dict[int, object],
    notify: Callable[[object], None],
    threshold: int,
    /,
) -> object: ...
def set_handler(handler: object, /) -> None: ...
