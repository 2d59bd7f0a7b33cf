"""The built-in plugins. The server finds them through their entry points, like any other."""
