# What the scripts that run throwaway servers share. Each listens on loopback only.

# Prints a free port, and the same one every time for that file.
port_in() {
    [ -f "$1" ] || python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])' >"$1"
    cat "$1"
}

# PostgreSQL and PgBouncer refuse to run as root.
as_postgres() {
    if [ "$(id -u)" = 0 ]; then (cd / && runuser -u postgres -- "$@"); else "$@"; fi
}

# Runs a command until it succeeds, for up to a minute, and else shows the end of the server's log.
await() {
    local log=$1
    shift
    for _ in $(seq 600); do
        "$@" >/dev/null 2>&1 && return
        sleep 0.1
    done
    tail -n 20 "$log" >&2
    return 1
}

is_gone() {
    ! ps -o stat= -p "$1" | grep -qv Z
}

# Ends the process that a file names, as a crash would.
crash() {
    [ -f "$1" ] || return 0
    local pid
    pid=$(cat "$1")
    kill -9 "$pid" 2>/dev/null || true
    await /dev/null is_gone "$pid"
    rm -f "$1"
}

# Makes ca.pem, and server.pem and server.key for 127.0.0.1, in a folder.
certify() (
    cd "$1"
    local key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30)
    openssl req -x509 "${key[@]}" -subj /CN=batch-test-ca -keyout ca.key -out ca.pem
    openssl req -x509 "${key[@]}" -subj /CN=localhost -CA ca.pem -CAkey ca.key -keyout server.key -out server.pem \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,DNS:localhost
) 2>/dev/null

# Calls the script's `start` or `stop`, or prints the comment at its top.
dispatch() {
    case "${1:-}" in
        start | stop) "$@" ;;
        *) sed -n '2,/^[^#]/s/^# \?//p' "$0" >&2; exit 2 ;;
    esac
}
