"""Count the ways to place N queens. Each task submits a task for each square of the next row.

Usage: python examples/n_queens.py [N]
"""

import sys

import zrt

SIDE = int(sys.argv[1]) if len(sys.argv) > 1 else 10
TASK_ROWS = 2  # below these, a subtree is too small to be worth a task


def count(queens):
    """`queens` has the column of the queen in each row so far."""
    row = len(queens)
    if row == SIDE:
        return 1
    boards = [
        (*queens, column)
        for column in range(SIDE)
        if all(abs(column - other) not in (0, row - above) for above, other in enumerate(queens))
    ]
    # While this task waits, it gives up its place. So two processes are enough for any depth.
    run = zrt.current_executor().map if row < TASK_ROWS else map
    return sum(run(count, boards))


with zrt.Executor() as executor:
    print(f"{SIDE} queens: {executor.submit(count, ()).result()} solutions")
