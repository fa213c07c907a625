# This script is a gate: it waits for the jobs that one job (the child) comes after, and then lets the
# child be matched, or removes it. It runs beside the schedd, as a small job of its own, because outside
# a DAG, HTCondor cannot make one job wait for another.
# The lines above it were written for this child: the settings, and `wait_for_all`, which calls `after`.

# The gate is submitted first, so the child's id is not in its receipt yet.
for _ in {1..300}; do
    child=$(grep -m1 -oE '^[0-9]+' "$receipt") && break
    sleep 1
done
[[ $child ]] || exit 1

# in_queue CONSTRAINT succeeds if a job matches. It does so too if the schedd does not answer, as one may.
in_queue() {
    local found
    found=$(condor_q -factory -constraint "$1" -af ClusterId && condor_q -constraint "$1" -limit 1 -af ClusterId) ||
        return 0
    [[ $found ]]
}

# keep_trying COMMAND... repeats the command until it succeeds, or the child has left the queue.
keep_trying() {
    until "$@" || ! in_queue "ClusterId == $child"; do sleep "$interval"; done
}

# after WHEN ID TASKS CONSTRAINT [FOLDER] waits for a parent, and removes the child if that ends wrongly.
# A scripted parent has a folder, with an event log and journals.
after() {
    local when=$1 parent=$2 tasks=$3 constraint=$4 folder=$5 outcomes
    while in_queue "$constraint"; do
        in_queue "ClusterId == $child" || exit 0
        [[ $folder ]] && condor_wait -wait 600 "$folder/events" > /dev/null
        sleep "$interval"
    done
    if [[ $folder ]]; then
        outcomes=$(find "$folder/tasks" -name '*.journal' -exec tail -qn1 {} + | cut -d' ' -f3-)
    else
        outcomes=$(condor_history "$parent" -limit "$tasks" -af 'ifThenElse(JobStatus != 4, "removed",
            ifThenElse(ExitCode =?= (JobSuccessExitCode ?: 0), "done SUCCEEDED", "done FAILED"))')
    fi
    case $when in
        any) return ;;
        success) (($(grep -cx 'done SUCCEEDED' <<< "$outcomes") >= tasks)) && return ;;
        failure) grep -qx 'done FAILED' <<< "$outcomes" && return ;;
    esac
    keep_trying condor_rm -reason "${skip_mark}job $parent did not end in $when" "$child"
    exit 0
}

wait_for_all
keep_trying condor_qedit "$child" "$ready" true
