from zrt.framework.dtypes import Array

def resize(
    image: Array,
    width: int,
    rows: Array,
    down: Array,
    columns: Array,
    across: Array,
    out: Array,
    /,
) -> None: ...
