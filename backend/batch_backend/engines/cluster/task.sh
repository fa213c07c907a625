# This script runs one task: its attempts, and the steps (runnables) of each. It needs only bash and coreutils.
# The lines above it were written for this job: a function for each step, and the settings.
# Between those and this are guard.sh, and outputs.sh and fail_on.sh if the job needs them.
# The settings that an edit can change are in the file `limits`, which is read again and again.
# What happens is added to the task's journal, which is still there when the cluster has forgotten the job.

stem=$here/tasks/$index
timeout=$(type -P timeout)
marked=   # whether the outputs have our markers
groups=() # the process groups of the attempt's steps, as `kill` takes them
stopped=  # who asked the task to stop: "cluster", a "fault" of the attempt, or a "sibling" (or order)
[[ ${!#} == force ]] && force=1 || force= # whether to run even if the task's files exist

now() { date +%s%3N; }
seconds() { printf '%d.%03d' $(($1 / 1000)) $(($1 % 1000)); }
shown() { printf %s "${1#"$folder"/}"; }
mkdir_as_job() { (umask "$job_umask" && mkdir -p -- "$@"); }

# record KIND WORDS... adds one line to the journal.
record() {
    local text=$*
    printf '%s\n' "$(now) $submit_id ${text//$'\n'/\\n}" >> "$stem.journal"
}

# last_record STEM prints the last line of a task's journal, without its time.
last_record() {
    local line
    [[ -e $1.journal ]] && line=$(tail -n 1 "$1.journal")
    printf %s "${line#* }"
}

# finish STATE STATUS records how the task ended, and exits.
finish() {
    record done "$1"
    exit "$2"
}

# last_order VERB... prints the verb and number of the last such order for this task, if there is one.
last_order() {
    local verb order_id first last number found=
    while read -r verb order_id first last number; do
        if [[ $order_id == "$submit_id" && " $* " == *" $verb "* ]] && ((first <= index && index <= last)); then
            found="$verb $number"
        fi
    done < "$here/orders"
    echo "$found"
}

# hold CAUSE [PATH] has the cluster hold the task, and exits.
hold() {
    [[ $marked ]] && set_aside_outputs
    record held "$@"
    hold_this_task
    exit "$hold_status"
}

require_command() {
    if [[ $1 != */* ]] && ! type -P -- "$1" > /dev/null; then
        echo "no such command: $1" >&2
        exit 127
    fi
}

# exec_script PATH COMMAND... runs a script under the command.
# It follows the #! line itself, so that the script needs no execute bit.
exec_script() {
    local script=$1 line program option
    shift
    [[ $script == /* ]] || script=./$script
    [[ -r $script ]] || exec "$@" "$script"
    IFS= read -r -n 4096 line < "$script"
    if [[ $line == '#!'* ]]; then
        read -r program option <<< "${line:2}"
        exec "$@" "$program" ${option:+"$option"} "$script"
    fi
    [[ -x $script ]] && exec "$@" "$script"
    exec "$@" /bin/sh "$script"
}

# become_step STEP LIMIT turns this process, which is a subshell, into the step.
# The job's variables may overwrite ours, so all that is needed afterwards is first put in the arguments:
# 1 the step's function, 2 the file of inputs, 3 the index, 4 the attempt, 5 the retries left,
# and from 6 on, the command that the step runs under.
become_step() {
    local inputs=$here/inputs/$((index / 1000))
    exec < /dev/null >> "$stem.$attempt.out" 2>> "$stem.$attempt.err"
    set -- "step_$1" "$inputs" "$index" "$attempt" $((retries > failures ? retries - failures : 0)) \
        "$timeout" -k "$grace" "$(seconds "$2")"
    ((${#param_variables[@]})) && export "${param_variables[@]}"
    # Bash cannot export a variable of the job's that has the name of an array.
    unset groups time_limits began pid step_limit step_flags param_variables outputs markers watchers
    source "$here/environment"
    [[ -e $2 ]] && source "$2" "$3"
    export BATCH_TASK_INDEX=$3 BATCH_TASK_UID=$BATCH_JOB_UID-group0-$3
    export BATCH_TASK_RETRY_ATTEMPT=$4 BATCH_TASK_RETRIES_LEFT=$5
    "$1" "${@:6}"
}

# start_step STEP starts it under its own time limit, if it has one.
# `timeout` leads a process group, so that a step is stopped with everything that it started.
start_step() {
    began[$1]=$(now)
    become_step "$1" "${step_limit[$1]}" &
    pid[$1]=$!
    groups+=("-$!")
}

# await_step STEP sets `status` to how it ended. 50005 means that it ran out of time.
await_step() {
    [[ $stopped ]] || wait "${pid[$1]}" 2> /dev/null
    status=$?
    # A step that has only just started leads no group yet, so it is told by itself.
    if [[ $stopped == fault ]] && kill -TERM "${pid[$1]}"; then
        ((exit_code)) || exit_code=143
    elif [[ $stopped == fault ]] && ((exit_code == 0)); then
        wait "${pid[$1]}"
        exit_code=$?
    fi
    if ((step_limit[$1] && (status == 124 || status == 137) && $(now) - began[$1] >= step_limit[$1])); then
        status=50005
    fi
    # When the cluster stops a job, the step may hear of it before this script does.
    if [[ ! $stopped ]] && ((status == 143 || status == 137)); then
        sleep 1
    fi
}

# judge_step STEP makes its `status` the attempt's `exit_code`, if it is the first failure that counts.
judge_step() {
    if ((status == 0)) || [[ $stopped ]]; then
        return
    elif [[ ${step_flags[$1]} == *ignore* ]]; then
        record note warning "runnable $1 exited with $status, which is ignored"
    else
        ((${#step_flags[@]} > 1)) && record note error "runnable $1 exited with $status"
        ((exit_code)) || exit_code=$status
    fi
}

# await_groups TENTHS fails if some process of a step is still there after that many tenths of a second.
await_groups() {
    local tenths=$1
    while kill -0 -- "${groups[@]}" 2> /dev/null; do
        ((tenths-- > 0)) || return 1
        sleep 0.1
    done
}

end_groups() {
    kill -TERM -- "${groups[@]}" 2> /dev/null
    await_groups $((grace * 10)) || kill -KILL -- "${groups[@]}" 2> /dev/null
    groups=()
}

# run_attempt runs the steps in order. It sets `exit_code`, and `interrupted` if it was stopped before their end.
run_attempt() {
    local step background=()
    exit_code=0
    start_guard
    for step in "${!step_flags[@]}"; do
        [[ $stopped ]] && break
        ((exit_code)) && [[ ${step_flags[step]} != *always* ]] && continue
        start_step "$step"
        if [[ ${step_flags[step]} == *background* ]]; then
            background+=("$step")
            continue
        fi
        await_step "$step"
        while [[ ! $stopped && $status == "$checkpoint_exit" ]]; do
            record resumed
            sleep 0.1
            start_step "$step"
            await_step "$step"
        done
        judge_step "$step"
    done
    for step in "${background[@]}"; do
        # Only a background step that has ended by itself is judged.
        if ! kill -TERM "${pid[step]}" 2> /dev/null; then
            await_step "$step"
            judge_step "$step"
        fi
    done
    end_guard
    interrupted=$stopped
    [[ $stopped ]] || await_groups 20
    end_groups
} 2> /dev/null

# claim_attempt sets `attempt` to the next free number, or holds the task at its launch limit.
# Making the log is what claims a launch, so two copies of one task can never both take the last.
claim_attempt() {
    local allowed
    for ((attempt = 0; ; attempt++)); do
        [[ -e $stem.$attempt.out ]] && continue
        if ((max_launches && attempt >= max_launches)); then
            allowed=$(last_order allow)
            ((attempt >= ${allowed#allow} + 0)) && hold launch-limit
        fi
        (set -o noclobber; : > "$stem.$attempt.out") && break
        [[ -e $stem.$attempt.out ]] || hold cannot-write
    done
    record began "$attempt" "$HOSTNAME"
    ((max_launches)) && sync "$stem.$attempt.out" "$here/tasks"
}

# finish_if_done deals with what an attempt that was killed has left, and ends the task if its files exist.
finish_if_done() {
    await_other_writers
    [[ $stopped ]] && return
    set_aside_outputs
    if [[ ! $force ]] && ((failures == 0)) && outputs_are_done; then
        record found
        finish SUCCEEDED 0
    fi
}

enter_task_folder() {
    [[ $task_folder ]] || return
    mkdir_as_job "$task_folder" && cd -- "$task_folder" || hold no-task-folder "$(shown "$task_folder")"
}

# follows_a_success fails if the task follows one of an earlier job, and that did not succeed.
follows_a_success() {
    [[ -d $earlier_folder ]] || return 0
    [[ $(last_record "$earlier_folder/tasks/$((earlier_index))") =~ ^[0-9]+" done SUCCEEDED"$ ]]
}

count_failure() {
    ((failures++))
    [[ $exit_code == 50005 ]] && ((timeouts++))
}

may_retry() {
    read_limits
    ((failures <= retries)) && [[ " $unless_exit " != *" $exit_code "* ]] &&
        [[ $only_exit == any || " $only_exit " == *" $exit_code "* ]]
}

# pause MILLISECONDS sleeps, but wakes when the task is stopped.
pause() {
    sleep "$(seconds "$1")" &
    wait $! || kill $!
}

trap 'stopped=cluster' TERM INT
trap '[[ $stopped == cluster ]] || stopped=sibling' USR1

# A cluster that missed the end of a task starts it again.
[[ -e $stem.journal && $(last_record "$stem") == "$submit_id done SUCCEEDED" ]] && exit 0
if ((fail_fast)); then
    [[ -e $here/failed-$submit_id ]] && finish CANCELLED 1
    (while sleep 2; do [[ -e $here/failed-$submit_id ]] && kill -USR1 $$; done) &> /dev/null &
    trap "kill $!" EXIT
fi
if [[ -s $here/orders ]]; then
    if [[ $(last_order drop) ]]; then
        ((is_packed)) && exit 1 # a retry may have been at its journal since
        finish CANCELLED 1
    fi
    [[ $(last_order hold release) == hold* && ! -e $stem.journal ]] && hold asked
fi
follows_a_success || finish SKIPPED 1
cd -- "$folder" || hold no-folder
set_params && read_limits || hold no-params
memory_limit=$enforced_kib # an edit does not change the allocation that the task is in
set_paths
[[ $task_folder == [^/]* ]] && task_folder=$folder/$task_folder
((${#outputs[@]})) && place_outputs

# The attempts that failed before the cluster interrupted the task have used up retries too.
failures=0 timeouts=0 counted_under=
if [[ -e $stem.journal ]]; then
    while read -r _ written_under kind _ outcome exit_code _; do
        [[ $kind == continued ]] && counted_under=$written_under
        [[ $kind == done || $written_under != "$counted_under" ]] && failures=0 timeouts=0
        [[ $kind == ended && $outcome == FAILED ]] && count_failure
        counted_under=$written_under
    done < "$stem.journal"
    [[ $counted_under == "$submit_id" ]] || failures=0 timeouts=0
fi

while [[ ! $stopped ]]; do
    ((${#outputs[@]})) && finish_if_done
    [[ $stopped ]] && break
    enter_task_folder
    ((${#outputs[@]})) && mark_outputs
    claim_attempt
    [[ $ascii_pattern ]] && start_watchers
    run_attempt
    [[ $ascii_pattern ]] && end_watchers
    take_fault
    ((${#outputs[@]})) && close_outputs
    if [[ $interrupted ]]; then
        record ended "$attempt" CANCELLED
    elif ((exit_code == 0)) && [[ ! $fault ]]; then
        record ended "$attempt" SUCCEEDED 0
        finish SUCCEEDED 0
    else
        record ended "$attempt" FAILED "$exit_code" ${fault:+"$fault"}
        count_failure
        if ! may_retry; then
            ((fail_fast)) && : > "$here/failed-$submit_id"
            finish FAILED $((exit_code == 0 || exit_code > 255 || exit_code == hold_status ? 1 : exit_code))
        fi
        # The delay doubles each time, up to eight times the first.
        ((retry_delay)) && pause $((retry_delay << (failures > 4 ? 3 : failures - 1)))
    fi
done
[[ $stopped == sibling ]] && finish CANCELLED 1
exit 143
