"""The operations, each written once, with their limits and metrics. An API only translates onto them."""
