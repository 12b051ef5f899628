"""A program's log is what the forked standard pool would have written."""

import pytest

START = """
import contextvars, logging, multiprocessing, pathlib, sys, threading, zrt
from concurrent.futures import ProcessPoolExecutor
fork = multiprocessing.get_context("fork")
def printing(name, title):
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter(title + " %(message)s"))
    logging.getLogger(name).addHandler(handler)
    return handler
app = logging.getLogger("app")
"""
END = """
with {pool} as executor:
    executor.submit(task).result()
print([path.read_text() for path in pathlib.Path().glob("*.log")])
"""
PROGRAMS = {
    "filters see the task's variables": """
job = contextvars.ContextVar("job", default="client")
def stamp(record):
    record.job = job.get()
    return record.msg != "secret"
printing("", "%(job)s").addFilter(stamp)
app.addFilter(lambda record: setattr(record, "msg", f"[{job.get()}] {record.msg}") or True)
def task():
    job.set("task")
    logging.warning("a"), logging.warning("secret"), app.warning("b")
""",
    "a handler is added only if there is none": """
def get_logger():
    app.propagate = False
    if not app.handlers:
        app.addHandler(logging.FileHandler("app.log", "w"))
    return app
printing("", "root")
get_logger().warning("client")
def task(): get_logger().warning("task")
""",
    "a task replaces or lends handlers": """
first, _ = printing("app", "app"), printing("", "root")
def task():
    logging.getLogger("other").addHandler(first)
    logging.getLogger("other").warning("a")
    logging.basicConfig(stream=sys.stdout, force=True)
    app.warning("b")
    app.handlers.clear()
    app.warning("c")
""",
    "a task's own fork logs": """
printing("app", "app"), printing("", "root")
app.propagate = False
def task():
    (child := fork.Process(target=app.warning, args=["a"])).start()
    child.join()
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_as_in_the_standard_pool(run, name):
    pools = "ProcessPoolExecutor(1, fork)", "zrt.Executor(1)"
    expected, got = (run(START + PROGRAMS[name] + END.format(pool=pool)) for pool in pools)
    assert got == expected != "[]\n"


def test_the_clients_later_handlers_get_the_records(run):
    source = """
printing("app", "first")
app.propagate = False
with zrt.Executor(1) as executor:
    executor.submit(app.warning, "a").result()
    app.handlers.clear()
    printing("app", "second")
    executor.submit(app.warning, "b").result()
"""
    assert run(START + source) == "first a\nsecond b\n"


@pytest.mark.slow
def test_a_handler_that_a_new_python_adds_again_writes_once(run, tmp_path):
    (tmp_path / "adding.py").write_text("""
import logging
logging.getLogger("app").addHandler(logging.FileHandler("app.log"))
def task(): logging.getLogger("app").error("a")
""")
    source = """
from adding import task
printing("app", "client")
threading.Thread(target=threading.Event().wait, daemon=True).start()  # so that there is no fork
"""
    assert run(START + source + END.format(pool="zrt.Executor(1)")) == "client a\n['a\\n']\n"
