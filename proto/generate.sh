#!/usr/bin/env bash
# Writes the Python code for betahat.v1. Run it through `make proto`, which installs the generator.
set -euo pipefail
generator=$(cd "$1" && pwd)
cd "$(dirname "$0")"
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

PATH="$generator/bin:$PATH" python -m grpc_tools.protoc -I. --python_out="$scratch" --mypy_out=quiet:"$scratch" \
  betahat/v1/*.proto

# The Python package `betahat` is the server, so the messages live in `betahat_wire`.
mkdir -p python/betahat_wire/v1
touch python/betahat_wire/v1/__init__.py
for file in "$scratch"/betahat/v1/*; do
  sed -E 's/(from|import) betahat\.v1/\1 betahat_wire.v1/; s/betahat\.v1\.([a-z]+_pb2)/betahat_wire.v1.\1/g' \
    "$file" >"python/betahat_wire/v1/$(basename "$file")"
done
