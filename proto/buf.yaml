version: v2
modules:
  - path: .
lint:
  use:
    - STANDARD
    - COMMENT_MESSAGE
    - COMMENT_RPC
    - COMMENT_SERVICE
  # The Open Inference Protocol's names are not ours to choose.
  ignore:
    - inference
