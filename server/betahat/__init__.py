"""A gRPC server that fits, versions and serves classical statistical models."""
