# This script is a gate: it waits for the jobs that one job (the child) comes after, and then lets the
# child be matched, or removes it. It runs beside the schedd, as a small job of its own, because outside
# a DAG, HTCondor cannot make one job wait for another.
# The lines above it were written for this child: the settings, and `keep_gate`, which calls `after` for each
# parent, and then `open_for_all` or `open_for_each`.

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

open_for_all() { keep_trying condor_qedit "$child" "$ready" true; }

# sort_waiting_tasks CONSTRAINT FOLDER ARITHMETIC sets `to_open` and `to_skip` to the ids of the child's waiting
# tasks whose earlier task has ended, and `waiting` to all of them. It fails if the schedd does not answer.
sort_waiting_tasks() {
    local factories queued id index earlier factory last written_under outcome is_queued=()
    waiting=$(condor_q "$child" -constraint "$ready =?= false && JobStatus != 3" -af:j "$index_attribute") || return
    # The queries go in the order in which a task passes through, so that none is missed as it moves on.
    factories=$(condor_q -factory -constraint "$1" -af ClusterId) || return
    queued=$(condor_q -constraint "$1" -af "$index_attribute") || return
    for earlier in $queued; do is_queued[earlier]=1; done
    to_open=() to_skip=()
    while read -r id index; do
        earlier=$(($3))
        [[ $id && ! ${is_queued[earlier]} ]] || continue
        last=
        [[ -e $2/tasks/$earlier.journal ]] && last=$(tail -n 1 "$2/tasks/$earlier.journal")
        read -r _ written_under outcome <<< "$last"
        # A factory may have yet to make the task, unless that has run under the same or a later submit id.
        for factory in $factories; do
            ((${written_under:-0} >= factory)) || continue 2
        done
        if [[ $outcome == "done SUCCEEDED" || ! -d $2 ]]; then
            to_open+=("$id")
        else
            to_skip+=("$id")
        fi
    done <<< "$waiting"
}

# open_for_each ID CONSTRAINT FOLDER ARITHMETIC lets each task of the child be matched once its own task of the
# earlier job has succeeded, and removes it if that ends otherwise. The arithmetic gives that task from `index`.
open_for_each() {
    local first factory
    while factory=$(condor_q -factory "$child" -af ClusterId) || factory=unknown; do
        if sort_waiting_tasks "${@:2}"; then
            [[ $waiting || $factory ]] || return
            for ((first = 0; first < ${#to_open[@]}; first += 500)); do
                condor_qedit "${to_open[@]:first:500}" "$ready" true
            done
            for ((first = 0; first < ${#to_skip[@]}; first += 500)); do
                condor_rm -reason "${skip_mark}its task of job $1 did not succeed" "${to_skip[@]:first:500}"
            done
        fi
        sleep "$interval"
    done
}

keep_gate
