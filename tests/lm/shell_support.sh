# shellcheck shell=bash
# Starts a test script in an empty temporary directory.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "line $LINENO failed: $BASH_COMMAND" >&2' ERR
cd "$work"

# expect_failure CAUSE COMMAND...
expect_failure() {
  local message
  if message=$("${@:2}" 2>&1) || [[ $message != *"$1"* ]]; then
    echo "expected a failure with \"$1\", but got: $message"
    return 1
  fi
}
