# What a step's `run` or `check` starts with; see src/exec/strict/mod.rs. It has to work in bash 3.2.
# The lines are joined into one, so that bash's own messages keep their line numbers.
# A script gets only the definitions that it names, or that those name; see preamble.rs.

# Names the command that ends the script. A writer that is cut off is no news.
_reyn_failed() {
    local status=$1 command=$2; shift 2;
    case $- in *e*) ;; *) return 0;; esac;
    if [ $# -gt 1 ]; then _reyn_judge "$@" && :; command=_reyn_status; status=$_reyn_status; fi;
    case $command in *_reyn_status*) command=${_reyn_failure-};; *_reyn*) return 0;; esac;
    if [ -n "$command" ] && [ "$status$BASH_SUBSHELL" = "${status}0" -o "$status" != 141 ]; then
        _reyn_say "$command" "$status";
    fi;
};
_reyn_say() { _reyn_unsaid=; printf '`%s` failed with exit code %s\n' "$1" "$2" >&2; };

# Follows a line whose failure bash would pass over. $1: the line.
_reyn_line() { _reyn_status=$? _reyn_failure=$1; return "$_reyn_status"; };

# Takes the place of a command before && or ||, and has its status. $1 keeps $_.
_reyn_then() { return "$?"; };

# Ends the shell also where bash would go on, unless `set +e` is in force. $1: a command. $2: its status.
_reyn_stop() { case $- in *e*) _reyn_say "$1" "$2"; exit "$2";; esac; };

# Follows a cd. $1: the line. $2 keeps $_.
_reyn_entered() { local status=$?; [ "$status" = 0 ] || _reyn_stop "$1" "$status"; return "$status"; };

# Follows a search of which only the output is used, if its status is not 0. $1: the line.
_reyn_none() { _reyn_status=$? _reyn_failure=$1; case $_reyn_status in 1|123) return 0;; esac; return "$_reyn_status"; };

# Names a new file for the failure of a substitution, and keeps $?. $1: the variable for its name.
_reyn_watch() { local status=$?; printf -v "$1" %s "$_reyn_files$RANDOM$RANDOM"; return "$status"; };
_reyn_files=${TMPDIR:-/tmp}/reyn-$$-;
_reyn_note() { if [ -n "$_reyn_file" ]; then printf '%s %s\n' "$1" "$_reyn_noted" >>"$_reyn_file"; fi; };

# Begins a substitution that is an argument. $1: its text. $2: any such file. In a condition, bash runs no ERR trap to name it.
_reyn_argument() { _reyn_unsaid=$1 _reyn_noted=$1 _reyn_file=${2-} _reyn_trapped=$BASH_SUBSHELL; trap _reyn_has_ended EXIT; };
_reyn_has_ended() {
    local status=$?;
    if [ "$status" = 0 ]; then return 0; fi;
    _reyn_note "$status";
    if [ -n "$_reyn_unsaid" ]; then _reyn_say "$_reyn_unsaid" "$status"; fi;
};

# The same for one that may fail once its program has started. It keeps $?.
_reyn_must_start() { local status=$?; _reyn_noted=$1 _reyn_file=$2 _reyn_trapped=$BASH_SUBSHELL; trap _reyn_has_started EXIT; return "$status"; };
_reyn_has_started() { local status=$?; case $status in 126|127) _reyn_note "$status";; esac; };

# The statuses with which a substitution lets its command run.
_reyn_fine=('');
_reyn_unstarted=([126]=1 [127]=1);

# Begins a <(…). $1: the file for its failure. $2: its text. One whose reader has gone has not failed.
_reyn_feeds() { _reyn_file=$1 _reyn_noted=$2 _reyn_trapped=$BASH_SUBSHELL; trap _reyn_has_fed EXIT; };
_reyn_has_fed() {
    local status=$?;
    case $status in 0|141) return 0;; esac;
    if [ -p /dev/stdout ] && read -t 0 <&1; then return 0; fi;
    _reyn_note "$status";
};

# Follows a command that has read from <(…). $1: that file.
_reyn_fed() {
    _reyn_status=$? _reyn_failure=;
    if [ -s "$1" ]; then IFS=' ' read -r _reyn_status _reyn_failure <"$1"; command -p rm -f -- "$1"; fi;
    return "$_reyn_status";
};

# Follows a condition, where such a failure must not pass for a "no". $1: that file.
_reyn_watched() {
    _reyn_fed "$1" && :;
    if [ -n "$_reyn_failure" ]; then _reyn_refuse "$_reyn_failure" "$_reyn_status"; fi;
    return "$_reyn_status";
};

# Follows an &. $1: the line. $2: the shell that waits for it as work, which is `any`, `main` or `none`.
# A subshell cannot wait for the jobs that it inherits, so their level is kept.
_reyn_job() {
    _reyn_jobs[$!]="$BASH_SUBSHELL $1";
    case $2$BASH_SUBSHELL in any*|main0) _reyn_work[$!]=1;; *) return 0;; esac;
    if [ "$BASH_SUBSHELL" != 0 -a "$BASH_SUBSHELL" != "${_reyn_trapped-}" ]; then trap _reyn_ends EXIT; fi;
};
_reyn_jobs=();
_reyn_work=();

# Gives the status of the first job that has failed, where bash's own gives none or that of the last.
# `wait -n` and `wait %1` do not say which job they have reported on, so the status is kept.
wait() {
    local pid IFS=' ';
    _reyn_status=0 _reyn_failure=;
    case " $*" in
        *[!0-9\ ]*) builtin wait "$@" || _reyn_status=$? _reyn_failure="wait $*" _reyn_reported="$_reyn_reported$? ";;
        ' ') for pid in ${!_reyn_jobs[*]}; do if _reyn_owns "$pid"; then _reyn_collect "$pid" new; fi; done; builtin wait;;
        *) for pid in "$@"; do _reyn_collect "$pid"; done;;
    esac;
    return "$_reyn_status";
};
_reyn_reported=' ';
_reyn_owns() { [ "${_reyn_jobs[$1]%% *}" = "$BASH_SUBSHELL" ]; };

# Waits for the job $1, and notes its failure if that is the first. With $2, one that has been reported is left out.
_reyn_collect() {
    local job=${_reyn_jobs[$1]-"0 wait $1"} status=0;
    builtin wait "$1" || status=$?;
    unset "_reyn_jobs[$1]";
    if [ $# = 2 ] && [[ $_reyn_reported = *" $status "* ]]; then _reyn_reported=${_reyn_reported/ $status / } status=0; fi;
    if [ "$_reyn_status" = 0 -a "$status" != 0 ]; then _reyn_status=$status _reyn_failure=${job#* }; fi;
};

# Ends a shell that has jobs. It waits for its work, but not for servers, and a job that has failed counts.
_reyn_left() {
    _reyn_status=$? _reyn_failure=;
    if [ "$_reyn_status" != 0 ]; then return "$_reyn_status"; fi;
    local pid IFS=' ';
    for pid in ${!_reyn_jobs[*]}; do
        _reyn_owns "$pid" || continue;
        if kill -0 "$pid" 2>/dev/null; then
            if [ -z "${_reyn_work[pid]-}" ] || _reyn_listens "$pid"; then continue; fi;
            if [ "$BASH_SUBSHELL" = 0 ]; then printf 'waiting for `%s`; kill it if it should end with the script\n' "${_reyn_jobs[pid]#* }" >&2; fi;
        fi;
        _reyn_collect "$pid" new;
    done;
    case $- in *e*) return "$_reyn_status";; esac;
};
_reyn_ends() { _reyn_left || if [ -n "$_reyn_failure" ]; then _reyn_stop "$_reyn_failure" "$_reyn_status"; fi; };

# Whether the process $1, or one that it has started, listens on a TCP port.
_reyn_listens() {
    local child children IFS=$'\n';
    if [ -e /proc/net/tcp ]; then
        { cat /proc/net/tcp /proc/net/tcp6; ls -l "/proc/$1/fd"; :; } 2>/dev/null |
            awk '$4 == "0A" { open["socket:[" $10 "]"] } $NF in open { found = 1 } END { exit !found }' && return;
        children=$(set +f; grep -ls "^PPid:.$1\$" /proc/[0-9]*/status | cut -d/ -f3);
    else
        lsof -a -p "$1" -iTCP -sTCP:LISTEN >/dev/null 2>&1 && return;
        children=$(pgrep -P "$1");
    fi;
    for child in $children; do _reyn_listens "$child" && return; done;
    return 1;
};

# Takes the words of an `eval`, and keeps $?. An || may be there to excuse the last pipeline.
_reyn_before() {
    local status=$? IFS=' '; shift;
    _reyn_text=$*;
    case $_reyn_text in ''|*'||'*) return "$status";; esac;
    printf -v _reyn_text '%s\n\n _reyn_evaluated %q "$?" "${PIPESTATUS[@]}"' "$*" "$*";
    return "$status";
};

# Ends that text, and fails if its last pipeline has. $1: the text. $2: its status. Then: $PIPESTATUS.
_reyn_evaluated() {
    local text=$1 status=$2 _reyn_drained=0; shift 2;
    _reyn_judge "$@";
    if [ "$_reyn_last" != "$status" ]; then _reyn_status=$status; fi;
    _reyn_failure=$text;
    return "$_reyn_status";
};

# Precedes a pipeline, and keeps $?. $1: how many of its readers are drained. Then: its commands.
_reyn_pipeline() { local status=$?; _reyn_drained=$1; shift; _reyn_commands=("$@"); return "$status"; };

# Follows a pipeline, and gives the status of its first command that has failed.
_reyn_piped() { _reyn_judge "${PIPESTATUS[@]}"; return "$_reyn_status"; };

# Follows a pipeline that is a condition. Its last command decides, but not from what a failed one wrote.
# It may have the arguments of _reyn_asked.
_reyn_decided() {
    _reyn_judge "${PIPESTATUS[@]}";
    _reyn_refuse_errors "$@";
    if [ "$_reyn_status" = 0 -o "$_reyn_last" != 0 ]; then return "$_reyn_last"; fi;
    if [ -n "${_reyn_retrying+set}" ]; then return "$_reyn_status"; fi;
    _reyn_say "$_reyn_failure" "$_reyn_status"; exit "$_reyn_status";
};

# Follows a command or pipeline that may say no. For each command: the highest status that is no error, or `any`, and its text.
_reyn_asked() { _reyn_judge "${PIPESTATUS[@]}"; _reyn_refuse_errors "$@"; return "$_reyn_last"; };

# Follows a pipeline that a loop tries again, with the same arguments. Any failure in it is a "no".
_reyn_tried() { _reyn_asked "$@" && :; return "$_reyn_status"; };

# Stops at an error in a condition, unless that is in a function which a loop tries again. $1: a command. $2: its status.
_reyn_refuse() { if [ -z "${_reyn_retrying+set}" -o "$2" = 126 -o "$2" = 127 ]; then _reyn_stop "$1" "$2"; fi; };

_reyn_refuse_errors() {
    local status;
    for status in "${_reyn_statuses[@]}"; do
        if [ "${1-any}" != any ] && [ "$status" -gt "$1" -o "$status" = 126 -o "$status" = 127 ]; then _reyn_refuse "$2" "$status"; fi;
        if [ $# -gt 0 ]; then shift 2; fi;
    done;
};

_reyn_judge() {
    local at=$# status is_cut= cuts;
    _reyn_status=0 _reyn_failure=; _reyn_statuses=();
    while [ "$at" -gt 0 ]; do
        status=${!at} cuts=;
        if [ "$at" -gt 1 -a "$((at - 1))" -le "${_reyn_drained-0}" ]; then
            case $status in 250) status=0 cuts=1;; 251) status=1 cuts=1;; 252) status=141 cuts=1;; esac;
        fi;
        if [ "$at" = $# ]; then _reyn_last=$status; elif [ "$status" = 141 -o -n "$is_cut" ]; then status=0; fi;
        at=$((at - 1)) is_cut=$cuts; _reyn_statuses[at]=$status;
        if [ "$status" != 0 ]; then _reyn_status=$status _reyn_failure=${_reyn_commands[at]-}; fi;
    done;
};

# Follows a reader such as head. A writer that has little left is let finish, so its status is its
# own. One that goes on, for more than a pipe holds or for over a second, is cut off here, and however
# it then ends is no failure. That is passed on in this status: 250, 251 or 252 for the reader's
# success, failure or SIGPIPE.
_reyn_drain() {
    local status=$? cut=;
    if _reyn_has_input && type timeout >/dev/null 2>&1; then
        if [ "$(timeout 1 head -c 70000 | wc -c)" -eq 70000 ] || _reyn_has_input; then cut=cut; fi;
    fi;
    case $cut$status in
        cut0) return 250;; cut141) return 252;; cut*) return 251;; 25[012]) return 1;;
    esac;
    return "$status";
};
_reyn_has_input() { local byte LC_ALL=C; IFS= read -r -d '' -t 1 -n 1 byte; };

trap '_reyn_failed "$?" "$BASH_COMMAND" "${PIPESTATUS[@]}"' ERR;
set -eE;
