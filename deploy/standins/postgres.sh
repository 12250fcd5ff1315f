set -eu
if [[ $1 == -* ]]; then set -- postgres "$@"; fi
as_postgres=(setpriv --reuid postgres --regid postgres --init-groups)
if [ ! -s "$PGDATA/PG_VERSION" ]; then
    echo "${POSTGRES_PASSWORD:-$(cat "$POSTGRES_PASSWORD_FILE")}" > /tmp/password
    "${as_postgres[@]}" initdb --username "$POSTGRES_USER" --pwfile /tmp/password --encoding UTF8
    rm /tmp/password
    echo "host all all all scram-sha-256" >> "$PGDATA/pg_hba.conf"
    echo "listen_addresses = '*'" >> "$PGDATA/postgresql.conf"
    "${as_postgres[@]}" postgres --single postgres <<< "CREATE DATABASE ${POSTGRES_DB:-$POSTGRES_USER}"
fi
exec "${as_postgres[@]}" "$@"
