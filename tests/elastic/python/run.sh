#!/bin/sh
# Tests the binaries in $QUORATE_BIN with the opensearch-py client.
set -eu
: "${QUORATE_BIN:?set it to the folder that holds quorate and quorate-server}"
here=$(dirname "$0")
[ -x "$here/.venv/bin/pip" ] || python3 -m venv "$here/.venv"
"$here/.venv/bin/pip" install --quiet --disable-pip-version-check opensearch-py==3.2.0
exec "$here/.venv/bin/python" "$here/test_client.py" "$@"
