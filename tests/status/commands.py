import json

from click.testing import CliRunner

from zrt.cli import main


def jobs_of(pid, target=None):
    """As `zrt status --json` has them. Other tests' jobs are running too."""
    output = cli("status", "--json", *[target] * bool(target))
    return [job for job in json.loads(output)["jobs"] if pid in (None, job["pid"])]


def cli(*arguments):
    result = CliRunner().invoke(main.cli, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def counts(job):
    keys = "waiting", "running", "done", "failed"
    return {one["name"]: tuple(one[key] for key in keys) for one in job["functions"]}


def busy(job):
    return {one["function"]: one for one in job["processes"] if one["function"]}
