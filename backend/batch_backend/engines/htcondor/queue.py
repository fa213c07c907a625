"""From the ads of one look at the queue and the history to the records of jobs."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from batch_backend.engines.cluster.jobs import JobCache, MirrorSnapshot
from batch_backend.engines.cluster.script import request_of
from batch_backend.engines.htcondor import ads, dag_files, dags
from batch_backend.engines.htcondor.ads import GATE, INDEX, REQUEST, Ad
from batch_backend.engines.remote.records import RemoteJob


class Queue:
    def __init__(self, root: Path) -> None:
        self._ledger = JobCache[list[Ad]](root)
        self._dags_seen: dict[str, object] = {}

    def jobs(
        self, live: Sequence[Ad], history: Sequence[Ad], factories: Sequence[Ad] | None, known: MirrorSnapshot
    ) -> dict[str, RemoteJob]:
        """`factories` is None if they were not asked for. Then any cluster that had one may still."""
        for ad in history:
            ad["history"] = True
        procs = {(ad["ClusterId"], ad["ProcId"]): ad for ad in (*live, *history) if GATE not in ad}.values()
        if factories is None:
            made = (ad for ad in procs if "JobMaterializeLimit" in ad or "JobMaterializeMaxIdle" in ad)
            factories = list({ad["ClusterId"]: ad for ad in made}.values())
        factories = [{name: it for name, it in ad.items() if name != "ProcId"} for ad in factories]
        managers = {
            str(ad["ClusterId"]): ad for ad in procs if ad.get("JobUniverse") == 7 and ads.is_dagman(ad)
        }
        followed = {job.id: job for job in known.by_id.values() if job.spec.dag}
        groups, nodes = defaultdict(list), defaultdict(list)
        for ad in (*procs, *factories):
            cluster, manager = str(ad["ClusterId"]), str(ad.get("DAGManJobId"))
            job = REQUEST in ad and known.jobs.get(request_of(ads.text(ad, REQUEST)) or "")
            if job and INDEX not in ad and job.id != cluster:  # the tag came along in a file
                del ad[REQUEST]
            if manager in managers or manager in followed:
                nodes[manager].append(ad)
            elif cluster not in managers:
                groups[ad[REQUEST] if INDEX in ad and REQUEST in ad else cluster].append(ad)
        found = self._ledger.jobs(groups, ads.listing, known)
        seen, self._dags_seen = self._dags_seen, {}
        for cluster in {*managers, *followed}:
            own = managers.get(cluster)
            dag, its_nodes = (
                dags.new_dag(own, known)
                if own
                else (followed[cluster], dags.nodes_of(followed[cluster], known))
            )
            if not own and dag.state.finished and not nodes[cluster]:
                continue
            assert dag.spec.dag
            sign = (own, nodes[cluster], dag_files.log_size(dag.spec.dag.file), dag.memo.get("revision"))
            jobs = [dag, *its_nodes]
            if seen.get(dag.key) != (sign, dag.nodes):
                jobs = dags.Run(dag, its_nodes, own, nodes[cluster]).jobs()
            self._dags_seen[dag.key] = (sign, jobs[0].nodes)
            found |= {job.key: job for job in jobs}
        return found | self._ledger.vanished(found, known)
