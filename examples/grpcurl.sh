#!/bin/sh
# One decision from one PNG screen:  examples/grpcurl.sh 127.0.0.1:50051 examples/recorded/0-screen.png
printf '{"game": "pong", "greedy": true, "screen": {"format": "PIXEL_FORMAT_PNG", "data": "%s"}}' "$(base64 < "$2" | tr -d '\n')" |
    grpcurl -plaintext -emit-defaults -d @ "$1" playfield.v1.PolicyService/PlayOnce
