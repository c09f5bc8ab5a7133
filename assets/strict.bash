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

# Begins a substitution that is an argument. $1: its text. In a condition, bash runs no ERR trap to name it.
_reyn_argument() { _reyn_unsaid=$1; trap _reyn_has_ended EXIT; };
_reyn_has_ended() { local status=$?; if [ "$status" != 0 ] && [ -n "$_reyn_unsaid" ]; then _reyn_say "$_reyn_unsaid" "$status"; fi; };

# The statuses with which a substitution lets its command run.
_reyn_fine=('');
_reyn_unstarted=([126]=1 [127]=1);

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
_reyn_job() { _reyn_jobs[$!]="$BASH_SUBSHELL $1"; };
_reyn_jobs=();

# Gives the status of the first job that has failed, where bash's own gives none or that of the last.
wait() {
    local pid IFS=' ';
    _reyn_status=0 _reyn_failure=;
    case " $*" in
        *[!0-9\ ]*) _reyn_jobs=(); builtin wait "$@" || _reyn_status=$? _reyn_failure="wait $*";;
        ' ') for pid in ${!_reyn_jobs[*]}; do if _reyn_owns "$pid"; then _reyn_collect "$pid"; fi; done; builtin wait;;
        *) for pid in "$@"; do _reyn_collect "$pid"; done;;
    esac;
    return "$_reyn_status";
};
_reyn_owns() { [ "${_reyn_jobs[$1]%% *}" = "$BASH_SUBSHELL" ]; };

# Waits for the job $1, and notes its failure if that is the first.
_reyn_collect() {
    local job=${_reyn_jobs[$1]-"0 wait $1"} status=0;
    builtin wait "$1" || status=$?;
    unset "_reyn_jobs[$1]";
    if [ "$_reyn_status" = 0 -a "$status" != 0 ]; then _reyn_status=$status _reyn_failure=${job#* }; fi;
};

# Ends a script that has jobs. One that has failed counts, and one that still runs is taken for a server.
_reyn_left() {
    local status=$? pid IFS=' ';
    _reyn_status=$status _reyn_failure=;
    case $- in *e*) ;; *) return "$status";; esac;
    for pid in ${!_reyn_jobs[*]}; do kill -0 "$pid" 2>/dev/null || _reyn_collect "$pid"; done;
    return "$_reyn_status";
};

# Takes the words of an `eval`, and keeps $?. An || may be there to excuse the last pipeline.
_reyn_before() {
    local status=$? IFS=' '; shift;
    _reyn_text=$*;
    case $_reyn_text in ''|*'||'*) return "$status";; esac;
    printf -v _reyn_text '%s\n\n_reyn_evaluated %q "$?" "${PIPESTATUS[@]}"' "$*" "$*";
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
    _reyn_say "$_reyn_failure" "$_reyn_status"; exit "$_reyn_status";
};

# Follows a command or pipeline that may say no. For each command: the highest status that is no error, or `any`, and its text.
_reyn_asked() { _reyn_judge "${PIPESTATUS[@]}"; _reyn_refuse_errors "$@"; return "$_reyn_last"; };

_reyn_refuse_errors() {
    local status;
    for status in "${_reyn_statuses[@]}"; do
        if [ "${1-any}" != any ] && [ "$status" -gt "$1" -o "$status" = 126 -o "$status" = 127 ]; then _reyn_stop "$2" "$status"; fi;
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
