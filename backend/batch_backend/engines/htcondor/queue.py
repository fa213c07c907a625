"""This module turns the ads of one poll, from the queue and the history, into the records of jobs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from batch_backend.engines.cluster.jobs import JobCache, MirrorSnapshot, stamped
from batch_backend.engines.cluster.memos import job_memo
from batch_backend.engines.htcondor import ads, dag_files, dags
from batch_backend.engines.htcondor.ads import FROM_HISTORY, GATE, INDEX, REQUEST, Ad
from batch_backend.engines.remote.records import RemoteJob


class QueueReader:
    """A `QueueReader` sorts ads into jobs and DAGs, and skips the work for those that have not changed."""

    def __init__(self, root: Path) -> None:
        self._cache = JobCache[list[Ad]](root)
        self._dag_evidence: dict[str, object] = {}
        """By key, all that the last poll knew of each DAG."""

    def jobs(
        self, live: Sequence[Ad], history: Sequence[Ad], factories: Sequence[Ad] | None, known: MirrorSnapshot
    ) -> dict[str, RemoteJob]:
        """Return every job, by key.

        `factories` is None if they were not asked for. Then any job that had a factory may still have it.
        """
        for ad in history:
            ad[FROM_HISTORY] = True
        # A task that ended between the two queries is in both, and the history is the newer.
        procs = {(ad["ClusterId"], ad["ProcId"]): ad for ad in (*live, *history) if GATE not in ad}.values()
        if factories is None:
            made = (ad for ad in procs if "JobMaterializeLimit" in ad or "JobMaterializeMaxIdle" in ad)
            factories = list({ad["ClusterId"]: ad for ad in made}.values())
        factories = [{name: value for name, value in ad.items() if name != "ProcId"} for ad in factories]

        dagmans = {str(ad["ClusterId"]): ad for ad in procs if ads.is_dagman(ad)}
        dag_ids = {*dagmans, *(job.id for job in known.by_id.values() if job.spec.dag)}
        node_ads: dict[str, list[Ad]] = {dag_id: [] for dag_id in dag_ids}
        job_ads = defaultdict(list)
        for ad in (*procs, *factories):
            cluster = str(ad["ClusterId"])
            if REQUEST in ad and INDEX not in ad:
                tagged = known.jobs.get(ads.request_id(ad) or "")
                if tagged and tagged.id != cluster:  # the tag of another job came along in a file
                    del ad[REQUEST]
            dag_id = str(ad.get("DAGManJobId"))
            if dag_id in node_ads:
                node_ads[dag_id].append(ad)
            elif cluster not in dagmans:
                # A scripted job goes by its tag, as it has another ClusterId for each retry.
                job_ads[ad[REQUEST] if INDEX in ad and REQUEST in ad else cluster].append(ad)
        found = self._cache.jobs(job_ads, ads.listing, known) | self._dags(dagmans, node_ads, known)
        return found | self._cache.vanished(found, known)

    def _dags(
        self, dagmans: Mapping[str, Ad], node_ads: Mapping[str, list[Ad]], known: MirrorSnapshot
    ) -> dict[str, RemoteJob]:
        """Return the DAGs and their nodes, by key. Both mappings are by the id of the DAG."""
        found: dict[str, RemoteJob] = {}
        last_poll = self._dag_evidence
        self._dag_evidence = {}
        for dag_id, its_ads in node_ads.items():
            dagman = dagmans.get(dag_id)
            if dagman:
                dag, nodes = dags.dag_and_nodes(dagman, known)
            else:
                dag = known.by_id[dag_id]
                if dag.state.finished and not its_ads:
                    continue
                nodes = dags.known_nodes(dag, known)
            assert dag.spec.dag
            evidence = (dagman, its_ads, dag_files.log_size(dag.spec.dag.file), job_memo(dag).get("revision"))
            if last_poll.get(dag.key) != (evidence, dag.nodes, job_memo(dag).get("checksum")):
                dag, *nodes = dags.DagReconciler(dag, nodes, dagman, its_ads).jobs()
                dag = stamped(dag, evidence)
            self._dag_evidence[dag.key] = (evidence, dag.nodes, job_memo(dag).get("checksum"))
            found |= {job.key: job for job in (dag, *nodes)}
        return found
