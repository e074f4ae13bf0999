# shellcheck shell=bash
# Sourced by the `run` scripts of the Node tests. Moves to the repository's root and provides what they need.
# BIN names a folder that already holds `sakia` and `with-databases`.

if [[ $(node -p 'parseInt(process.versions.node) >= 24' 2>/dev/null) != true ]]; then
  echo 'These tests need Node 24 or later on PATH.' >&2
  exit 1
fi
[[ -z ${BIN:-} ]] || BIN=$(cd "$BIN" && pwd)
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit 1
if [[ -z ${BIN:-} ]]; then
  cargo build --workspace --bin sakia --bin with-databases
  BIN=$(cd "${CARGO_TARGET_DIR:-target}/debug" && pwd)
fi
export BIN
[[ -d node_modules ]] || npm ci --ignore-scripts
unset {http,https,ws,wss,all}_proxy {HTTP,HTTPS,WS,WSS,ALL}_PROXY

# Usage: run_tests FOLDER [WORD...], for the test files whose name contains one of the words, or for all.
run_tests() {
  local folder=$1 files=() word
  shift
  for word in "${@:-}"; do files+=("$folder/*$word*.test.mjs"); done
  node --no-warnings --test --test-concurrency=1 --test-force-exit --test-reporter=./tests/sdk/support/reporter.mjs \
    ${TEST_NAME:+"--test-name-pattern=$TEST_NAME"} "${files[@]}"
}
