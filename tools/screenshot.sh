#!/bin/bash
# SPDX-License-Identifier: MIT
# Makes docs/report.png: the page of `dsctl export html` for the workload wordcount, sampled live
# through a private daemon. Needs `./dev build` and chromium-headless-shell.
set -euo pipefail

cd "$(dirname "$(readlink -f "$0")")/.."
. tools/common.sh
. tools/demo.sh

demo_build=build
demo_start_daemon
demo_wait_for_daemon

build/dsctl --socket "$demo_folder/dsd.sock" export html -o build/report.html -g -c 1 --buffer 8M \
	-e page-faults:u -e mem:totals.words:w -e mem:totals.lines:w -- build/tests/workloads/wordcount
chromium-headless-shell --no-sandbox --hide-scrollbars --host-resolver-rules='MAP * ~NOTFOUND' \
	--window-size=1000,854 --screenshot=docs/report.png "file://$PWD/build/report.html"
