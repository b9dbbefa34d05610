# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# ./dev test: meson's suites, plain and under the sanitizers, and one count for them all.

TEST_SUITES="unit e2e ports vm asan fuzz"
# The groups of tools/packages that each needs, beside those of the build.
declare -A TEST_GROUPS=([unit]="" [e2e]=test [ports]="test ports" [vm]="test guest vm" [asan]=test
	[fuzz]=fuzz)

test_logs=()

# test_suite FOLDER SUITE: failures are left for tools/tally.py to find in the log.
test_suite() {
	local log=$1/meson-logs/$2.json
	local run=(meson test -C "$1" --no-rebuild --suite "$2" --logbase "$2")

	if [[ $("${run[@]}" --list) == "No "*"tests defined." ]]; then
		say "the suite $2 has no tests"
		return
	fi
	say "testing $2 in $1"
	rm -f "$log"
	test_logs+=("$log")
	if [[ $2 == @(e2e|ports) ]] && [ $EUID != 0 ] && can_be_root "so that tests can sample, and act as other users"; then
		sudo env "CI=${CI-}" PYTHONDONTWRITEBYTECODE=1 "${run[@]}" || true
		sudo chown -R --from=0 --no-dereference "$EUID:$(id -g)" "$1"
	else
		"${run[@]}" || true
	fi
}

test_build_asan() {
	build_in build-asan -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=1
}

test_asan() {
	# Otherwise UBSan reports and carries on, and the test passes.
	export UBSAN_OPTIONS=halt_on_error=1:abort_on_error=1:print_stacktrace=1

	test_build_asan || die "the build with sanitizers failed"
	test_suite build-asan unit
	test_suite build-asan e2e
}

# Only the code that the targets reach is built: with clang, for libFuzzer's coverage.
test_build_fuzz() {
	CC=clang BUILD_TARGET=fuzzers build_in build-fuzz -Db_sanitize=address,undefined \
		-Db_lundef=false -Doptimization=1 -Ddebug=false \
		-Dc_args='-fsanitize=fuzzer-no-link -fno-sanitize-recover=all -gline-tables-only'
}

test_fuzz() {
	test_build_fuzz || die "the build for fuzzing failed"
	test_suite build-fuzz fuzz
}

verb_fuzz() {
	packages_install build fuzz
	test_build_fuzz >&2 || die "the build for fuzzing failed"
	PYTHONDONTWRITEBYTECODE=1 exec "$PYTHON" tests/fuzz/run.py "$@"
}

# test_prepare SUITE...: starts what later suites need, beside the earlier ones. Whatever fails or
# is unfinished here is done by the suite itself, under the same locks, and reported there.
test_prepare() {
	if [[ " $* " == *" vm "* ]] && kernels_fetch; then
		harness emulator &>/dev/null &
		{ harness image; harness kernels --kernel newest --kernel rt; } &>/dev/null &
	fi
	if [[ " $* " == *" asan "* ]]; then
		test_build_asan &>/dev/null &
	fi
	if [[ " $* " == *" fuzz "* ]]; then
		test_build_fuzz &>/dev/null &
	fi
}

# test_choose DEFAULT [SUITE...]: sets "chosen", and builds while it installs what those need.
test_choose() {
	local suite groups=""

	choose suites "$TEST_SUITES all" "${@:2}"
	[ $# != 1 ] || read -ra chosen <<<"$1"
	[[ " ${chosen[*]} " != *" all "* ]] || read -ra chosen <<<"$TEST_SUITES"
	for suite in "${chosen[@]}"; do
		groups+=" ${TEST_GROUPS[$suite]}"
	done
	# shellcheck disable=SC2086
	build_while_installing $groups || die "the build failed"
}

verb_prepare() {
	test_choose "$TEST_SUITES" "$@"
	test_prepare "${chosen[@]}"
	wait
}

verb_test() {
	local suite

	test_choose "unit e2e" "$@"
	test_prepare "${chosen[@]}"
	for suite in "${chosen[@]}"; do
		case $suite in
		asan | fuzz) "test_$suite" ;;
		*) test_suite build "$suite" ;;
		esac
	done
	wait
	"$PYTHON" tools/tally.py "${test_logs[@]}"
}
