"""This module starts a real HTCondor pool or Slurm cluster, on one machine and in namespaces of its own.

Their network has only loopback, so any number may run at once and nothing else can reach them. Their
tools are scripts in `bin` that enter that network: putting `bin` on a PATH is all that a client needs.
When the first process of the namespace ends, as it does when we do, every daemon and job ends with it.
"""

import os
import shlex
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.sandbox import alive, until

HERE = Path(__file__).parent
_NAMESPACES = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
_SLURMCTLD_PORT = 6817
_MARIADB_PORT = 3306
_RESET_TIMEOUT = 2


def until_tool_says(condition, what):
    """Wait like `until`, but space the tries out, because each one runs a tool."""

    def paced():
        value = condition()
        if not value:
            time.sleep(0.1)
        return value

    return until(paced, what)


class Cluster:
    """A `Cluster` runs for as long as its `with` block. `settings` are more lines for its configuration."""

    kind: str
    """The name by which `--on` knows it."""
    user: str
    controller: str
    """The name of the daemon that keeps the queue."""
    programs: Path
    tools: tuple[str, ...]
    """Patterns for the names of its tools, among `programs`."""
    prefix: tuple[str, ...] = ()
    """The command through which its daemons and tools are run."""

    @classmethod
    def missing(cls):
        """Return why it cannot run on this machine, or None if it can."""
        if not shutil.which(cls.controller, path=f"{cls.programs}:/usr/sbin"):
            return f"{cls.controller} is not installed; .ci/run shows how to do that"
        if not shutil.which("ip") or subprocess.run([*_NAMESPACES, "true"], capture_output=True).returncode:
            return "needs `ip`, and root to make namespaces"
        return None

    def __init__(self, settings=""):
        self._settings = settings
        self.was_stopped = False

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix=f"{self.kind}-"))
        self.folder.chmod(0o755)
        self.bin = self.folder / "bin"
        for name in ("bin", "log", "spool", "state", "execute"):
            (self.folder / name).mkdir()
        self._variables = self._configure()
        # Inside, `bin` holds the programs themselves. The shell stays, to reap, until its input ends.
        script = f"ip link set lo up; mount --bind {self.programs} {self.bin}; echo; read -r _"
        self._holder = subprocess.Popen(
            [*_NAMESPACES, "bash", "-ec", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        try:
            assert self._holder.stdout.readline(), "the namespaces could not be made"
            (self._first,) = psutil.Process(self._holder.pid).children()
            self._write_tools()
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._holder.communicate(timeout=60)
        # It is moved first, as a daemon of ours may still be calling tools, and each of those writes there.
        shutil.rmtree(self.folder.rename(f"{self.folder}-gone"))

    def _exports(self):
        return " ".join(f"{name}={value}" for name, value in self._variables.items())

    def _write_tools(self):
        enter = shlex.join(["nsenter", f"--target={self._first.pid}", "--net", "--uts", *self.prefix])
        for pattern in self.tools:
            for program in self.programs.glob(pattern):
                fresh = self.folder / "fresh-tool"
                fresh.write_text(
                    f"#!/bin/sh\necho {program.name} >> {self.folder}/calls\n"
                    f'export {self._exports()}\nexec {enter} {program} "$@"\n'
                )
                fresh.chmod(0o755)
                fresh.rename(self.bin / program.name)  # at once, as a daemon may be calling it

    def _inside(self, script):
        """Run a shell script in all of the cluster's namespaces."""
        enter = ["nsenter", f"--target={self._first.pid}", "--net", "--uts", "--pid", "--mount"]
        environment = {"PATH": f"{self.programs}:/usr/sbin:/usr/bin:/sbin:/bin", **self._variables}
        with open(self.folder / "log" / "rig", "a") as log:
            status = subprocess.call(
                [*enter, *self.prefix, "sh", "-ec", script],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        assert not status, (self.folder / "log" / "rig").read_text()

    def environment(self, base=os.environ):
        """Return `base` as it would be on this cluster's login machine."""
        login = {"PATH": f"{self.bin}:{base['PATH']}", "USER": self.user, "LOGNAME": self.user}
        return {**base, **self._variables, **login}

    def run(self, *command, check=True, **options):
        """Run one of the cluster's tools, and return what it printed."""
        options = {"env": self.environment(), "timeout": 60, **options}
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
        if check:
            assert done.returncode == 0, (command, done.stdout, done.stderr)
        return done.stdout

    def calls(self):
        """Return the name of every tool that has been run from outside, in order."""
        return (self.folder / "calls").read_text().split()

    def processes(self, name):
        found = []
        for process in self._first.children(recursive=True):
            with suppress(psutil.Error):
                if any(os.path.basename(word) == name for word in process.cmdline()[:6]):
                    found.append(process)
        return found

    def _controller_process(self):
        """Return the controller itself, and not a child that it has forked to answer a query."""
        processes = self.processes(self.controller)
        return min(processes, key=lambda process: process.create_time())

    def stop_controller(self):
        """Stop the daemon that keeps the queue. Running jobs go on, and the tools fail."""
        self.was_stopped = True
        process = self._controller_process()
        self._stop_controller(process)
        until(lambda: not alive(process.pid), "the controller to stop")

    def cancel_all(self):
        """Put back any tool that a test has replaced, and cancel every job. Do not wait for them to end."""
        self._write_tools()
        self._cancel_all()

    def reset(self):
        """Leave no trace of earlier jobs, once they have all gone: an empty history, and no calls.

        Return False, having done nothing, if they take so long to go that a new cluster would be quicker.
        """
        deadline = time.monotonic() + _RESET_TIMEOUT
        while not self._is_empty():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
        self.clear_history()
        (self.folder / "calls").write_text("")
        return True


class Pool(Cluster):
    """A `Pool` is an HTCondor pool with 8 CPUs, 8 GiB and 2 pretended GPUs.

    HTCondor runs nothing as root. So a user namespace shows us to it as `nobody`, which can then use
    whatever we can: the tests' folders, and our Python.
    """

    kind = "htcondor"
    user = "nobody"
    controller = "condor_schedd"
    programs = Path(os.environ.get("HTCONDOR_FOR_TESTS", "/opt/batch-tui-htcondor")) / "bin"
    tools = ("condor_*",)
    prefix = ("unshare", "--user", "--map-user=nobody", "--map-group=nogroup")

    def _configure(self):
        places = f"RELEASE_DIR = {self.programs.parent}\nLOCAL_DIR = {self.folder}\n"
        text = places + (HERE / "htcondor.conf").read_text() + self._settings + "\n"
        (self.folder / "condor_config").write_text(text)
        return {"CONDOR_CONFIG": str(self.folder / "condor_config")}

    def _exports(self):
        """Add the real programs to the PATH: one tool runs another by name, and is then inside already."""
        return f'{super()._exports()} PATH="{self.programs}:$PATH"'

    def _start(self):
        self._inside("condor_master")
        self._await_controller()
        until_tool_says(self._is_idle, "the pool's slots")

    def _await_controller(self):
        until_tool_says(lambda: "Total for" in self.run("condor_q", "-totals", check=False), "the schedd")

    def _is_idle(self):
        """Return whether the collector lists one slot, from which nothing has been cut."""
        return self.run("condor_status", "-af", "Cpus == TotalSlotCpus", check=False) == "true\n"

    def _stop_controller(self, process):
        """Kill the schedd, and keep its master from noticing. One that is asked to stop evicts its jobs."""
        (self._master,) = self.processes("condor_master")
        self._master.suspend()
        process.kill()

    def start_controller(self):
        self._master.resume()
        self._await_controller()

    def _cancel_all(self):
        self.run("condor_rm", "-all", check=False)  # it fails if there is no job

    def _is_empty(self):
        factories = self.run("condor_q", "-factory", "-af", "ClusterId")
        return not factories and not self.run("condor_q", "-af", "ClusterId") and self._is_idle()

    def clear_history(self):
        """Empty the history file in place, because the schedd keeps it open."""
        (self.folder / "spool" / "history").write_text("")


class Slurm(Cluster):
    """A `Slurm` is a cluster with 4 CPUs, 2000 MB and 2 pretended GPUs.

    Its partitions are `main` (60 minutes) and `short` (5 minutes).
    """

    kind = "slurm"
    user = "root"
    controller = "slurmctld"
    programs = Path("/usr/bin")
    tools = ("sacct", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")

    def _configure(self):
        text = (HERE / "slurm.conf").read_text().format(folder=self.folder)
        (self.folder / "slurm.conf").write_text(f"{text}{self._settings}\n")
        (self.folder / "gres.conf").write_text("Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n")
        return {"SLURM_CONF": str(self.folder / "slurm.conf")}

    def _start(self):
        # getaddrinfo does not count 127.0.0.1 as a sign that there is IPv4.
        self._inside(
            f"""hostname node1; ip addr add 127.0.0.2/8 dev lo; cd {self.folder}
            mungekey --create --keyfile="$PWD/munge.key"
            munged --key-file="$PWD/munge.key" --socket="$PWD/munge.sock" --pid-file="$PWD/munged.pid" \
                --origin=127.0.0.1 --log-file="$PWD/log/munged" --seed-file="$PWD/munged.seed"
            """
        )
        self._start_daemons()

    def _listens(self, port):
        return f":{port:04X} 00000000:0000 0A " in Path(f"/proc/{self._first.pid}/net/tcp").read_text()

    def _start_daemons(self):
        # A node that finds no controller waits a second before it tries again.
        self._inside("slurmctld -D &")
        until(lambda: self._listens(_SLURMCTLD_PORT), "the controller to listen")
        self._inside("slurmd -D -N node1 &")
        until_tool_says(lambda: self.run("sinfo", "-hp", "main", "-o%T", check=False) == "idle\n", "the node")

    def _stop_controller(self, process):
        process.terminate()

    def start_controller(self):
        self._inside("slurmctld -D &")
        until_tool_says(lambda: self.run("sinfo", "-h", check=False), "the controller")

    def drop_privileges(self):
        """Have the tools run as an ordinary user from now on. Only a test with its own cluster may."""
        self.user = "nobody"
        self.prefix = ("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups")
        self._write_tools()

    def _cancel_all(self):
        self.run("scancel", f"--user={self.user}")

    def _is_empty(self):
        return not self.run("squeue", "-h")

    def clear_history(self):
        """Restart the daemons with no saved state, as nothing else makes Slurm drop jobs that have ended."""
        daemons = [*self.processes("slurmctld"), *self.processes("slurmd")]
        for daemon in daemons:
            with suppress(psutil.NoSuchProcess):
                daemon.kill()
        until(lambda: not any(alive(daemon.pid) for daemon in daemons), "the daemons to stop")
        for name in ("state", "spool"):
            shutil.rmtree(self.folder / name)
            (self.folder / name).mkdir()
        self._start_daemons()


class AccountedSlurm(Slurm):
    """An `AccountedSlurm` keeps accounts, in a MariaDB of its own, and forgets a job soon after it ends.

    Jobs run in the account `lab`. The QOS `one` allows one running job, 2 CPUs and 10 minutes.
    Accounts cannot be emptied quickly, so each test gets its own.
    """

    tools = (*Slurm.tools, "sacctmgr")

    @classmethod
    def missing(cls):
        for program in ("slurmdbd", "mariadbd"):
            if not shutil.which(program, path="/usr/bin:/usr/sbin"):
                return f"{program} is not installed; .ci/run shows how to do that"
        return super().missing()

    def _configure(self):
        self._settings = (HERE / "accounting.conf").read_text().format(folder=self.folder) + self._settings
        settings = self.folder / "slurmdbd.conf"
        settings.write_text((HERE / "slurmdbd.conf").read_text().format(folder=self.folder))
        settings.chmod(0o600)
        return super()._configure()

    def _start_daemons(self):
        database = (
            f"--no-defaults --user=root --datadir={self.folder}/db --skip-name-resolve "
            "--innodb-log-file-size=8M --innodb-flush-method=nosync --debug-no-sync"
        )
        self._inside(
            f"""mariadb-install-db {database} --skip-test-db --auth-root-authentication-method=normal
            mariadbd {database} --bind-address=127.0.0.1 --socket={self.folder}/db.sock \
                --pid-file={self.folder}/db.pid &
            """
        )
        until(lambda: self._listens(_MARIADB_PORT), "the database to listen")
        self.start_accounts()
        self.run("sacctmgr", "-i", "add", "cluster", "test")
        self.run(
            "sacctmgr", "-i", "add", "qos", "one", "MaxJobsPerUser=1", "MaxTRESPerJob=cpu=2", "MaxWall=10"
        )
        self.run("sacctmgr", "-i", "add", "account", "lab")
        self.run(
            "sacctmgr", "-i", "add", "user", "root", "Account=lab", "QOS=normal,one", "DefaultQOS=normal"
        )
        self.run("sacctmgr", "-i", "modify", "user", "root", "set", "DefaultAccount=lab")
        super()._start_daemons()

    def start_accounts(self):
        self._inside("slurmdbd -D &")
        until_tool_says(lambda: self.run("sacctmgr", "-n", "list", "qos", check=False), "slurmdbd")

    def stop_accounts(self):
        """Stop slurmdbd. The controller keeps its news until that is back, and sacct fails."""
        (process,) = self.processes("slurmdbd")
        process.kill()
        until(lambda: not alive(process.pid), "slurmdbd to stop")

    def forget(self):
        """Wait until every job has ended and the controller has forgotten it."""
        until_tool_says(lambda: not self.run("squeue", "-h", "-t", "all"), "Slurm to forget")
