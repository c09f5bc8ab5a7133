# What a step's `run` or `check` starts with; see src/exec/strict/mod.rs. It has to work in bash 3.2.
# The lines are joined into one, so that bash's own messages keep their line numbers.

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
_reyn_say() { printf '`%s` failed with exit code %s\n' "$1" "$2" >&2; };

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

# The statuses with which a substitution lets its command run.
_reyn_fine=('');

# Begins a <(…). $1: the file for its failure. $2: its text. One whose reader has gone has not failed.
_reyn_files=${TMPDIR:-/tmp}/reyn-$$-;
_reyn_feeds() { _reyn_file=$1 _reyn_feeder=$2; trap _reyn_has_fed EXIT; };
_reyn_has_fed() {
    local status=$?;
    case $status in 0|141) return 0;; esac;
    if [ -p /dev/stdout ] && read -t 0 <&1; then return 0; fi;
    printf '%s %s\n' "$status" "$_reyn_feeder" >>"$_reyn_file";
};

# Follows a command that has read from <(…). $1: that file.
_reyn_fed() {
    _reyn_status=$? _reyn_failure=;
    if [ -s "$1" ]; then IFS=' ' read -r _reyn_status _reyn_failure <"$1"; command -p rm -f -- "$1"; fi;
    return "$_reyn_status";
};

# Follows an &. $1: the line. A subshell cannot wait for the jobs that it inherits, so their level is kept.
_reyn_job() { _reyn_jobs[${_reyn_count:=0}]="$BASH_SUBSHELL $! $1"; _reyn_count=$((_reyn_count + 1)); };

# A `wait` that gives the status of the first job that has failed.
_reyn_wait() {
    local at job status;
    _reyn_status=0 _reyn_failure=;
    for ((at = 0; at < ${_reyn_count-0}; at++)); do
        job=${_reyn_jobs[at]} status=0;
        [ "${job%% *}" = "$BASH_SUBSHELL" ] || continue;
        job=${job#* };
        wait "${job%% *}" || status=$?;
        if [ "$_reyn_status" = 0 -a "$status" != 0 ]; then _reyn_status=$status _reyn_failure=${job#* }; fi;
    done;
    _reyn_count=0;
    wait;
    return "$_reyn_status";
};

# Precedes a pipeline, and keeps $?. $1: how many of its readers are drained. Then: its commands.
_reyn_pipeline() { local status=$?; _reyn_drained=$1; shift; _reyn_commands=("$@"); return "$status"; };

# Follows a pipeline, and gives the status of its first command that has failed.
_reyn_piped() { _reyn_judge "${PIPESTATUS[@]}"; return "$_reyn_status"; };

# Follows a pipeline that is a condition. Its last command decides, but not from what a failed one wrote.
_reyn_decided() {
    _reyn_judge "${PIPESTATUS[@]}";
    if [ "$_reyn_status" = 0 -o "$_reyn_last" != 0 ]; then return "$_reyn_last"; fi;
    _reyn_say "$_reyn_failure" "$_reyn_status"; exit "$_reyn_status";
};

# Follows a command or pipeline that may say no. For each command: the highest status that is no error, and its text.
_reyn_asked() {
    _reyn_judge "${PIPESTATUS[@]}";
    local status;
    for status in "${_reyn_statuses[@]}"; do
        if [ "$status" -gt "$1" -o "$status" = 126 -o "$status" = 127 ]; then _reyn_stop "$2" "$status"; fi;
        shift 2;
    done;
    return "$_reyn_last";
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
