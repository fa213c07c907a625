# These functions watch an attempt's output for a line that matches the job's pattern.
# The pattern comes in two forms, of which `ascii_pattern` is the quicker, and `utf8_pattern` takes any line.

# check_lines TEXT reports the first matching line and exits, if there is one. A carriage return ends a line too.
check_lines() {
    local pattern=$ascii_pattern line lines=("$1")
    [[ $1 == *[$'\x80'-$'\xff']* ]] && pattern=$utf8_pattern
    [[ $1 == *$'\r'* ]] && IFS=$'\r' read -r -a lines <<< "$1"
    for line in "${lines[@]}"; do
        [[ $line =~ $pattern ]] && raise_fault match "${line:0:2000}"
    done
}

# watch_stream checks each line of the growing file on its stdin, up to the end of the attempt.
watch_stream() {
    local LC_ALL=C begun= piece is_over=
    while [[ ! $is_over ]] && kill -0 $$; do
        [[ -e $stem.$attempt.over ]] && is_over=1
        while IFS= read -r piece; do
            check_lines "$begun$piece"
            begun=
        done
        begun+=$piece
        if [[ $begun == *$'\r'?* ]]; then
            piece=${begun%$'\r'?*}
            check_lines "$piece"$'\r'
            begun=${begun:${#piece}+1}
        fi
        [[ $is_over ]] || sleep 0.2
    done
    [[ $begun ]] && check_lines "$begun"
}

start_watchers() {
    local suffix
    watchers=()
    for suffix in out err; do
        : >> "$stem.$attempt.$suffix"
        watch_stream < "$stem.$attempt.$suffix" &> /dev/null &
        watchers+=($!)
    done
}

# end_watchers lets them read to the end.
end_watchers() {
    : > "$stem.$attempt.over"
    while [[ ! ${stopped#fault} ]] && kill -0 "${watchers[@]}"; do wait "${watchers[@]}"; done
    interrupted=$stopped # if so, not all of its output has been checked
    kill "${watchers[@]}"
} 2> /dev/null

