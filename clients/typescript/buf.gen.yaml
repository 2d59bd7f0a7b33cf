version: v2
clean: true
inputs:
  - directory: ../../proto
    paths: [../../proto/betahat/v1]
plugins:
  - local: protoc-gen-ts_proto
    out: src/generated
    strategy: all
    opt:
      - outputServices=grpc-js
      - outputJsonMethods=false
      - forceLong=bigint
      - importSuffix=.js
      - useExactTypes=false
