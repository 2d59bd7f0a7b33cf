#!/usr/bin/env bash
# Writes the committed stubs, for Python and Go. The other clients generate theirs as they build.
# Run it through `make proto`, which puts the pinned generators on the PATH.
set -euo pipefail
cd "$(dirname "$0")"
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
protos=(betahat/v1/*.proto)

python -m grpc_tools.protoc -I. --python_out="$scratch" --mypy_out=quiet:"$scratch" "${protos[@]}"

# The Python package `betahat` is the server, so the messages live in `betahat_wire`.
mkdir -p python/betahat_wire/v1
touch python/betahat_wire/v1/__init__.py
for file in "$scratch"/betahat/v1/*; do
  sed -E 's/(from|import) betahat\.v1/\1 betahat_wire.v1/; s/betahat\.v1\.([a-z]+_pb2)/betahat_wire.v1.\1/g' \
    "$file" >"python/betahat_wire/v1/$(basename "$file")"
done

# In a pool of its own, since two definitions of `inference.*` in one process would clash.
python -m grpc_tools.protoc -I. --python_out="$scratch" --mypy_out=quiet:"$scratch" inference/inference.proto
mkdir -p python/betahat_wire/inference
touch python/betahat_wire/inference/__init__.py
for file in "$scratch"/inference/*; do
  sed -E "s/_descriptor_pool\.Default\(\)/_descriptor_pool.DescriptorPool()/
    s/'inference\.inference_pb2'/'betahat_wire.inference.inference_pb2'/" \
    "$file" >"python/betahat_wire/inference/$(basename "$file")"
done

go_module=betahat.invalid/betahat
go_options=module=$go_module$(printf ",M%s=$go_module/betahatv1" "${protos[@]}")
rm -rf ../clients/go/betahatv1
python -m grpc_tools.protoc -I. --go_out="$go_options:../clients/go" --go-grpc_out="$go_options:../clients/go" \
  "${protos[@]}"
