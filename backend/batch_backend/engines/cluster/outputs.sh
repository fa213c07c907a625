# These functions look after the files that the task creates, whose paths `set_paths` puts in `outputs`.
#
# While an attempt runs, a marker named .NAME.writing lies beside each. Its lines are the host and the process
# of this script, and what was at the path before. A path with a marker is not done. If this script is killed,
# the marker stays, and the next task that wants the path finds it, whichever job that is of.

# place_outputs makes the paths absolute, and sets `markers`.
place_outputs() {
    local number path
    markers=()
    for number in "${!outputs[@]}"; do
        path=${outputs[number]}
        [[ $path == /* ]] || path=${task_folder:-$folder}/$path
        while [[ $path == ?*/ ]]; do path=${path%/}; done
        outputs[number]=$path
        markers[number]=${path%/*}/.${path##*/}.writing
    done
}

# fingerprint PATH prints a line that changes when the path is written to.
fingerprint() {
    if [[ -d $1 ]]; then
        echo "folder $(LC_ALL=C TZ=UTC0 ls -AgGRi --full-time -- "$1/" | cksum)"
    elif [[ -e $1 ]]; then
        TZ=UTC0 stat -L -c 'file %i %s %y' -- "$1"
    else
        echo absent
    fi
}

# read_marker NUMBER sets `writer_host`, `writer_pid` and `before`. It fails if there is no marker.
read_marker() {
    writer_host= writer_pid= before=
    [[ -e ${markers[$1]} ]] || return
    { read -r writer_host writer_pid; read -r before; } < "${markers[$1]}"
    return 0
}

# has_live_writer NUMBER succeeds if another task is still at work on the output.
has_live_writer() {
    read_marker "$1" || return
    (($(date +%s) - $(stat -c %Y -- "${markers[$1]}" || echo 0) < 90)) || return
    [[ $writer_host != "$HOSTNAME" ]] || { [[ $writer_pid != "$$" ]] && kill -0 "$writer_pid"; }
} 2> /dev/null

# await_other_writers waits until no other task is at work on an output, or this one is stopped.
await_other_writers() {
    local number
    for number in "${!outputs[@]}"; do
        has_live_writer "$number" || continue
        record note warning "Waits for another task, on $writer_host, which is writing $(shown "${outputs[number]}")"
        while [[ ! $stopped ]] && has_live_writer "$number"; do pause 1000; done
    done
}

# set_aside_outputs renames what was written since the markers were made, and removes those.
set_aside_outputs() {
    local number path
    for number in "${!outputs[@]}"; do
        read_marker "$number" || continue
        path=${outputs[number]}
        if [[ ! $before || ! -e $path || $before == "$(fingerprint "$path")" ]]; then
            rm -f -- "${markers[number]}"
        elif [[ $before == folder* && -d $path ]]; then
            # It may hold files that the attempt did not write. So it stays, and so does its marker.
            touch -c -d @0 -- "${markers[number]}"
            record note warning "$(shown "$path") is unfinished. It was there before, so it is not renamed"
        elif mv -fT -- "$path" "$path$incomplete" || mv -T --backup=numbered -- "$path" "$path$incomplete"; then
            rm -f -- "${markers[number]}"
            record note warning "Renamed the unfinished $(shown "$path") to $(shown "$path$incomplete")"
        else
            touch -c -d @0 -- "${markers[number]}"
            record note warning "$(shown "$path") is unfinished, and cannot be renamed"
        fi
    done
} 2> /dev/null

outputs_are_done() {
    local number
    for number in "${!outputs[@]}"; do
        [[ -e ${outputs[number]} && ! -e ${markers[number]} ]] || return
    done
}

# mark_outputs makes the folders and the markers. It touches those until `close_outputs`, as a sign of life.
mark_outputs() {
    local number path
    for path in "${outputs[@]}"; do
        [[ -d ${path%/*}/ ]] || mkdir_as_job "${path%/*}" || hold no-output "$(shown "$path")"
    done
    marked=1
    for number in "${!outputs[@]}"; do
        path=${outputs[number]}
        read_marker "$number" || before=$(fingerprint "$path")
        printf '%s\n' "$HOSTNAME $$" "$before" > "${markers[number]}" || hold no-output "$(shown "$path")"
    done
    sync -- "${markers[@]}" "${markers[@]%/*}" 2> /dev/null
    (
        trap 'kill $!; exit' TERM
        while pause 10000 && kill -0 $$; do touch -c -- "${markers[@]}"; done
    ) &> /dev/null &
    heartbeat=$!
}

# close_outputs fails the attempt if a file is missing. Then it accepts the files, or sets them aside.
close_outputs() {
    local path
    kill "$heartbeat"
    marked=
    for path in "${outputs[@]}"; do
        [[ $interrupted || $fault || -e $path ]] || ((exit_code)) || fault="missing $(shown "$path")"
    done
    if [[ $interrupted || $fault ]] || ((exit_code)); then
        set_aside_outputs
    else
        sync -- "${outputs[@]}"
        rm -f -- "${markers[@]}"
    fi
} 2> /dev/null

