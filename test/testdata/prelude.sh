# Helpers for the scripts in this directory. The first failing command ends a script.
#
# errexit ignores a failure in a command substitution, a process substitution or a background subshell. The ERR trap
# also runs in those, and appends to $failure_log; the EXIT trap fails the script unless that file is empty.
# A glob that matches nothing stays literal, so the command that receives it fails.
#
# In the scripts, as in the README, $T is the directory of the table under test.
set -Eeuo pipefail
shopt -s inherit_errexit

failure_log=$(mktemp)
exit_command=:

record_failure() {
	local frame
	echo "failed: $1"
	for ((frame = 0; frame < ${#BASH_LINENO[@]} - 1; frame++)); do
		echo "  at ${BASH_SOURCE[frame + 1]}:${BASH_LINENO[frame]}"
	done
} >>"$failure_log"

report_failures() {
	local status=$?
	trap - ERR
	set +e
	if [ -s "$failure_log" ]; then
		status=1
		cat "$failure_log" >&2
		tail -n 8 "$WORK/mnt/.meta/log" >&2
	fi
	rm "$failure_log"
	eval "$exit_command"
	exit "$status"
}

trap 'record_failure "$BASH_COMMAND"' ERR
trap report_failures EXIT

# set_exit_command COMMAND evaluates COMMAND when the script ends. A script must not replace the EXIT trap.
set_exit_command() { exit_command=$1; }

# start_mount [FLAG...] mounts ./warehouse at ./mnt, with the namespace db.
start_mount() {
	icefs mount warehouse mnt "$@"
	[ -d mnt/db ] || mkdir mnt/db
}

restart_mount() {
	icefs unmount mnt
	start_mount "$@"
}

# run_ctl DIR STATEMENT
run_ctl() { echo "$2" >"$1/.ctl"; }

# assert_equal ACTUAL EXPECTED
assert_equal() {
	# The status of the last command substitution in the arguments. An unset variable ends one without an ERR trap.
	local status=$?
	if ((status != 0)); then
		echo "a command substitution in the arguments has exit status $status" >&2
		return 1
	fi
	[ "$1" = "$2" ] && return
	printf 'actual:\n%s\nexpected:\n%s\n' "$1" "$2" >&2
	return 1
}

# assert_status STATUS COMMAND... runs COMMAND in this shell, so COMMAND may be wait.
assert_status() {
	local expected=$1 actual=0
	shift
	"$@" || actual=$?
	((actual == expected)) && return
	echo "exit status $actual, expected $expected: $*" >&2
	return 1
}

# assert_fails PATTERN COMMAND... expects COMMAND to run, and to fail with a message that matches PATTERN.
assert_fails() {
	local pattern=${1:?assert_fails needs a pattern} output status=0
	shift
	output=$(trap - ERR; "$@" 2>&1) || status=$?
	# Statuses 126 and 127 mean that the command could not be executed.
	((status != 0 && status != 126 && status != 127)) && grep -qE -- "$pattern" <<<"$output" && return
	printf 'exit status %s, expected a failure that matches "%s": %s\n%s\n' "$status" "$pattern" "$*" "$output" >&2
	return 1
}

# assert_not_exists PATH expects ENOENT. `[ ! -e PATH ]` accepts any error.
assert_not_exists() { assert_fails 'No such file or directory' stat -- "$1"; }

# assert_no_match PATTERN FILE... expects every FILE to be readable, and none to match.
assert_no_match() { assert_status 1 grep -E -- "$1" "${2:?assert_no_match needs a file}" "${@:3}"; }

# assert_logged TABLE PATTERN
assert_logged() { grep -qE -- "$2" "$1/.meta/log"; }

# count_matches GREP_ARGUMENT... is grep -c, except that a count of 0 is not a failure.
count_matches() { grep -c "$@" || (($? == 1)); }

# list_values DIR COLUMN,... prints those columns of every row in the Parquet files under DIR, sorted, on one line.
list_values() { find "$1" -type f ! -name .ctl -exec parquet-rows "$2" {} + | sort -V | paste -sd' '; }

list_ids() { list_values "$1" id; }

# list_partitions DIR prints a line for each directory that contains files: its path, and its ids.
list_partitions() {
	local directory
	find "$1" -type f ! -name .ctl -printf '%h\n' | sort -u | while read -r directory; do
		echo ".${directory#"$1"} $(parquet-rows id "$directory"/*.parquet | sort -V | paste -sd' ')"
	done | sed 's|^\./||'
}

# count_snapshots TABLE
count_snapshots() { echo $(($(wc -l <"$1/.meta/snapshots.csv") - 1)); }

list_warehouse_files() { find warehouse -type f | sort; }

# wait_until COMMAND... retries COMMAND until it succeeds, with a timeout of about 60 s.
wait_until() {
	for _ in $(seq 600); do
		"$@" 2>/dev/null && return
		sleep 0.1
	done
	"$@"
}

# wait_for_jobs PID... fails if one of the jobs did. `wait` returns only the status of its last PID, or 0 without one.
wait_for_jobs() {
	local pid
	for pid in "$1" "${@:2}"; do wait "$pid"; done
}

# write_walkthrough_files writes the three files of the README's walk-through.
write_walkthrough_files() {
	printf '%s\n' id,name,loc,ts 1,zs,beijing,1608469830 3,ww,shanghai,1603096230 >1.csv
	printf '%s\n' id,name,loc,ts 5,tq,hangzhou,1608279630 2,ls,shandong,1634559630 >2.csv
	printf '%s\n' id,name,loc,ts 4,ml,beijing,1639920630 6,gb,tianjin,1576843830 >3.csv
}
