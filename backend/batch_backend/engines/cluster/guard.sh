# These functions stop an attempt that runs over its time limit, passes its memory, or stalls.
# The guard is a process beside the attempt. It keeps a clock of its own, which stands still in a pause.

read_limits() { source "$here/limits"; }

# raise_fault KIND [TEXT] has the script stop the attempt, which has then failed. It exits this process.
raise_fault() {
    printf '%s\n' "$*" >> "$stem.$attempt.fault"
    # The script misses a signal that comes just before it begins to wait for a step.
    while [[ ! -e $stem.$attempt.over ]] && kill -USR2 $$; do sleep 0.2; done
    exit
}

# take_fault sets `fault` to why the attempt has failed whatever its exit code, if anything was raised.
take_fault() {
    fault=
    stopped=${stopped#fault}
    [[ -e $stem.$attempt.fault ]] || return
    IFS= read -r fault < "$stem.$attempt.fault"
    interrupted=
    case $fault in
        time) exit_code=50005 fault= ;;
        memory*) exit_code=137 ;;
    esac
}

# find_processes sets `members` to the processes of the attempt, and `ticks` to the CPU time of them all.
# Those are the processes in the group of a step, and their descendants.
find_processes() {
    local path line process ancestor parents=() leaders=() times=()
    for path in /proc/[0-9]*; do
        line=
        [[ -O $path ]] && read -r -d '' line < "$path/stat"
        [[ $line ]] || continue
        process=${path#/proc/}
        set -- ${line##*) } # the fields after the name, which may hold anything
        parents[process]=$2 leaders[process]=$3 times[process]=$((${12} + ${13} + ${14} + ${15}))
        (($2 == $$ && $3 == process)) && is_step[process]=1
    done
    members=() ticks=0
    for process in "${!parents[@]}"; do
        for ((ancestor = process; ancestor && !is_step[leaders[ancestor]]; )); do
            ancestor=${parents[ancestor]:-0}
        done
        ((ancestor)) && members+=("$process") && ((ticks += times[process]))
    done
}

# exceeds_memory FILE KEY succeeds if the members' figures of that name pass the limit. It sets `used_kib`.
exceeds_memory() {
    local process key kib
    used_kib=0
    for process in "${members[@]}"; do
        while read -r key kib _; do
            [[ $key == "$2" ]] && ((used_kib += kib)) && break
        done < "/proc/$process/$1"
    done
    ((used_kib > memory_limit))
}

# check_processes raises a fault if the attempt is over its memory, or has stalled.
check_processes() {
    local signs
    find_processes
    # The first figure is quick to read. The second counts shared pages once.
    if ((memory_limit)) && exceeds_memory status VmRSS: && exceeds_memory smaps_rollup Pss:; then
        raise_fault memory "$used_kib" "$memory_limit"
    fi
    signs="$ticks $(stat -c %s -- "$stem.$attempt.out" "$stem.$attempt.err")"
    [[ $signs == "$last_signs" ]] || last_signs=$signs active_at=$ran
    ((stall_limit && ran - active_at >= stall_limit)) && raise_fault stalled "$stall_limit"
}

# time_left sets `left` to the rest of the time limit, which grows with each attempt that ran out of time.
time_left() {
    local last=$((${#time_limits[@]} - 1))
    left=$((last < 0 ? 1000 : time_limits[timeouts < last ? timeouts : last] - ran))
}

guard_attempt() {
    local ran=0 read_at=0 check_at=0 active_at=0 last_signs= is_step=() left before after
    after=$(now)
    while kill -0 $$; do
        time_left
        if ((left <= 0 || ran - read_at >= limits_every)); then
            read_limits
            read_at=$ran
            # The cluster cannot cancel one task of an allocation.
            ((is_packed)) && [[ $(last_order drop) ]] && kill -USR1 $$
            time_left
            ((left <= 0)) && raise_fault time
        fi
        if (((memory_limit || stall_limit) && ran >= check_at)); then
            check_processes
            check_at=$((ran + (ran < 100000 ? ran / 10 : 10000)))
        fi
        pause $((left < 1000 ? left : 1000))
        # A longer gap means that the task was paused, and this process with it.
        before=$after after=$(now)
        ((after > before)) && ((ran += after - before < 2000 ? after - before : 1000))
    done
}

start_guard() {
    guard_attempt &> /dev/null &
    guard=$!
}

# end_guard returns once the guard is gone, so that no signal of it can reach the next attempt.
end_guard() {
    kill -KILL "$guard"
    wait "$guard"
}

trap 'stopped=${stopped:-fault}' USR2

