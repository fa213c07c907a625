# This script runs the tasks of one allocation, one after another, each through job.sh.
# The lines above it were written for this job. Its last arguments are the number of the submission, whose
# file `wanted-NUMBER` has the first and last index of each run of tasks, and perhaps `force`.
# When the cluster starts an allocation again, the tasks that have ended are passed over.
# If the submission takes up tasks that were cut off, `continues-NUMBER` has the submit ids that they had.

[[ ${!#} == force ]] && force=force || force=
[[ $force ]] && number=${*: -2:1} || number=${!#}
status=0 # that of the allocation, which succeeds if all its tasks do
child= stopped= has_progressed= is_ending=
continues=
[[ -e $here/continues-$number ]] && read -r continues < "$here/continues-$number"

# Only after some progress, or a task that is too long for any allocation would be started for ever.
start_again_if_ending() {
    [[ $is_ending && $has_progressed ]] && is_ending= && requeue_this_allocation
}

trap 'stopped=1; kill -TERM $child 2> /dev/null' TERM INT
trap 'is_ending=1; start_again_if_ending' USR1

# The script dies of the signal, which tells an allocation that was stopped from one with a failed task.
end_if_stopped() {
    [[ $stopped ]] && trap - TERM && kill -TERM $$
}

# run_task INDEX runs the task, unless it has ended under this submit id, or one that this continues.
run_task() {
    local journal=$here/tasks/$1.journal last= written_under= words=
    [[ -e $journal ]] && last=$(tail -n 1 "$journal")
    [[ $last ]] && read -r _ written_under words <<< "$last"
    if [[ $last && " $continues " == *" $written_under "* ]]; then
        [[ $words == done* ]] || words=continued # a shared file system may have shown its end late
        written_under=$submit_id
        echo "$(date +%s%3N) $submit_id $words" >> "$journal"
    fi
    if [[ $written_under == "$submit_id" && $words == done* ]]; then
        [[ $words == "done SUCCEEDED" ]]
        return
    fi
    start_again_if_ending
    "$here/job.sh" "$1" "$submit_id" $force < /dev/null &
    child=$!
    [[ $stopped ]] && kill -TERM $child
    while kill -0 $child 2> /dev/null; do wait $child; done # a signal to this script ends a `wait`
    wait $child
    last=$?
    child=
    ((last == hold_status)) && exit "$hold_status"
    has_progressed=1
    return "$last"
}

begin=$((allocation * pack))
while read -r first last; do
    for ((index = first > begin ? first : begin; index <= last && index < begin + pack; index++)); do
        end_if_stopped
        run_task "$index" || status=1
    done
done < "$here/wanted-$number"
end_if_stopped
exit "$status"
