#!/bin/sh
# Makes two tokens, and one certificate for the given host names or IPv4 addresses that clients trust directly.
#   deploy/make-secrets.sh FOLDER HOST...
set -eu
[ $# -ge 2 ] || { echo "usage: $0 FOLDER HOST..." >&2; exit 2; }
folder=$1
shift
# Fails if the folder exists, so secrets in use are never replaced. It alone keeps other users out: the files must be
# readable by a container's user.
mkdir -m 700 "$folder"
names=
for host in "$@"; do
    case $host in *[!0-9.]*) kind=DNS ;; *) kind=IP ;; esac
    names=${names:+$names,}$kind:$host
done
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365 -subj /CN=playfield \
    -addext "subjectAltName=$names" -keyout "$folder/key.pem" -out "$folder/cert.pem" 2> /dev/null
openssl rand -hex 32 > "$folder/policy-token"
openssl rand -hex 32 > "$folder/trainer-token"
chmod 644 "$folder"/*
