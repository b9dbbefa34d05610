# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# ./dev lint: static checks of every file that git tracks or would add.

# files PATHSPEC...: one name a line.
files() {
	local file

	git ls-files --cached --others --exclude-standard --deduplicate -- "$@" |
		while read -r file; do
			[ ! -f "$file" ] || echo "$file"
		done
}

# scripts SUFFIX INTERPRETER [PATHSPEC...]: the files with that suffix, or with that in a #! line.
scripts() {
	# shellcheck disable=SC2016
	files "${@:3}" | each env LC_ALL=C awk -v name="[.]$1\$" -v line="^#!.*[/ ]($2)( |\$)" \
		'{ if (FILENAME ~ name || $0 ~ line) print FILENAME; nextfile }'
}

each() {
	xargs --no-run-if-empty --delimiter '\n' "$@"
}

# A folder inside another is built as a part of that one.
module_folders() {
	local folder

	files Kbuild '*/Kbuild' | each dirname | while read -r folder; do
		[ -e "$folder/../Kbuild" ] || echo "$folder"
	done
}

lint_format() {
	files '*.[ch]' | each clang-format --dry-run --Werror
}

lint_layers() {
	"$PYTHON" tools/layers.py
}

lint_shell() {
	scripts '(sh|bash)' 'sh|bash' | each shellcheck --external-sources
}

lint_flake8() {
	scripts py python3 | each "$PYTHON" -m flake8
}

# One script at a time, since those in different folders may share a name.
lint_mypy() {
	{
		scripts py python3 ':!tests/'
		printf '%s\n' tests/lib tests/vm/harness tests/bench
	} | each -n 1 "$PYTHON" -m mypy --strict --no-error-summary --cache-dir build/mypy-cache
}

lint_modules() {
	local folders

	mapfile -t folders < <(module_folders)
	kernels_fetch && harness modules "${folders[@]}" && harness modules --kernel newest kmod
}

# The largest files go first, so that the cores finish together. A clean file prints nothing.
# The analyzer spends its time on the few functions that exhaust its budget, so that is lowered.
lint_tidy() {
	local modules

	mapfile -t modules < <(module_folders)
	build_in build >/dev/null || ninja -C build || return
	# shellcheck disable=SC2016
	files '*.c' "${modules[@]/#/:!}" | each ls -S | each -n 1 -P "$(nproc)" sh -c '
		report=$(clang-tidy -p build --quiet --warnings-as-errors="*" \
			--extra-arg=-Wno-unknown-warning-option \
			--extra-arg=-Xclang --extra-arg=-analyzer-config \
			--extra-arg=-Xclang --extra-arg=max-nodes=20000 "$0" 2>&1) && exit
		printf "%s\n" "$report"
		exit 1'
}

verb_lint() {
	local check failed=()

	choose checks "format layers shell flake8 mypy modules tidy" "$@"
	packages_install build lint
	git rev-parse --git-dir >/dev/null || die "lint needs a git checkout to know the project's files"
	# shellcheck disable=SC2154
	for check in "${chosen[@]}"; do
		say "lint: $check"
		"lint_$check" || failed+=("$check")
	done
	[ ${#failed[@]} = 0 ] || die "lint failed: ${failed[*]}"
	say "lint is clean"
}
