#!/bin/sh
# `clickcal` inside the image. A service that listens beyond loopback needs tokens, so its first start makes some, and
# every later command finds them, also under `docker compose exec`.
set -eu

if [ "${1:-}" = serve ]; then
    for name in token read_token grafana_password; do
        if [ ! -s "$SECRETS_DIR/$name" ]; then
            (umask 077 && od -An -N24 -tx1 /dev/urandom | tr -d ' \n' >"$SECRETS_DIR/$name")
        fi
    done
    # Prometheus and Grafana run as other users. Neither can read the token that allows changes.
    chmod 644 "$SECRETS_DIR/read_token" "$SECRETS_DIR/grafana_password"
    CLICKCAL_READ_TOKEN=$(cat "$SECRETS_DIR/read_token")
    export CLICKCAL_READ_TOKEN
    [ -n "${CLICKCAL_TOKEN:-}" ] || echo "For the token, run: docker compose exec clickcal cat $SECRETS_DIR/token" >&2
fi
if [ -z "${CLICKCAL_TOKEN:-}" ] && [ -r "$SECRETS_DIR/token" ]; then
    CLICKCAL_TOKEN=$(cat "$SECRETS_DIR/token")
    export CLICKCAL_TOKEN
fi
exec "$VIRTUAL_ENV/bin/clickcal" "$@"
