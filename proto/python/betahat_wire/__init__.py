"""The betahat.v1 messages and the table codec, shared by the server and the Python client."""
