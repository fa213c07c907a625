"""These commands put the placeholder `{v}` in every kind of place. Each must print the line `<VALUE>`."""

import os

from hypothesis import strategies as st

SHELL_LINES = [
    "printf '<%s>\\n' {v}",
    "printf '%s\\n' \\<{v}\\>",
    "printf '%s\\n' \"<{v}>\"",
    "printf '%s\\n' '<{v}>'",
    "x={v}; printf '<%s>\\n' \"$x\"",
    "printf '%s\\n' \"$(printf '<%s>' {v})\"",
    "printf '%s\\n' \"`printf '<%s>' {v}`\"",
    "printf '%s\\n' \"$(case a in a) printf '%s' '<{v}>';; esac)\"",
    "printf '%s\\n' \"<${unset:-{v}}>\"",
    "printf '<%s>\\n' ${unset:-{v}}",
    "# it's a comment on {v}\nprintf '<%s>\\n' {v}",
    "cat <<END\n<{v}>\nEND",
    "cat <<'END'\n<{v}>\nEND",
    'cat <<-"END" | cat\n\t<{v}>\n\tEND',
    "cat <<END >/dev/null\nit's\nEND\nprintf '<%s>\\n' {v}",
    "sh <<END\nprintf '<%s>\\n' {v}\nEND",
    "sh -e <<'END'\nprintf '%s\\n' \"<{v}>\"\nEND",
    "sh -c 'printf \"<%s>\\n\" {v}'",
    "env -i sh -ec \"printf '%s\\n' '<{v}>' ${unset}\"",
    'sh -c \'sh -c "printf \\"<%s>\\n\\" {v}"\'',
    "eval \"printf '<%s>\\n' {v}\"",
    "printf '<%s>\\n' \"$BATCH_PARAM_V\"",
]
BASH_LINES = [
    "printf %s $'<{v}>\\n'",
    'cat <<< "<{v}>"',
    "cat <(printf '<%s>\\n' {v})",
    "[[ {v} == {v} ]] && printf '<%s>\\n' {v}",
    "a=(x {v}); printf '<%s>\\n' \"${a[1]}\"",
]
ARGUMENT_LISTS = [
    ["printf", "%s\\n", "<{v}>"],
    ["sh", "-c", "printf '<%s>\\n' {v}"],
    ["env", "-i", "/bin/bash", "-o", "pipefail", "-c", "printf '%s\\n' \"<{v}>\""],
    ["sh", "-c", "printf '<%s>\\n' \"$1\"", "sh", "{v}"],
]
HOSTILE = [
    "",
    "x; touch ran",
    "$(touch ran) `touch ran` ${x:=y} *",
    'it\'s "so" \\ \\n\\',
    "a\nEND\ntouch ran\n",
    "{v} {} -n é漢 " + os.fsdecode(b"\xff"),
]
VALUES = st.lists(
    st.sampled_from([*"'\"`\\$(){};&|<>*?!#~%\n\r\t -", "touch ran", "$(", "{v}"])
    | st.characters(exclude_categories=["Cs"], exclude_characters="\0"),
    max_size=12,
).map("".join)
